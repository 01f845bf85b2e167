"""Changing the size of images."""
