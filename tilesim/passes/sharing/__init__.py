"""Tensor parallelism: which ops the members share, and the collectives between them."""
