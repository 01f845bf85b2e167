"""Graphs of tensors, and the protocol that their ops follow."""
