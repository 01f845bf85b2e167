"""Ops that move or rename elements without changing them."""
