"""Loops of a fixed length, whose code does not grow with it."""
