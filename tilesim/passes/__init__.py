"""Rewrites of a whole graph, one in each file."""
