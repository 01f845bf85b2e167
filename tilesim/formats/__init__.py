"""Other people's file formats. Only this package knows ONNX and Pillow."""
