"""Matmul, convolution and pooling: ops that slide a window over their input."""
