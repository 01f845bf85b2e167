"""Graph, Tensor and Node: what a user builds."""
