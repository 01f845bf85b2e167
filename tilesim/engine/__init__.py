"""Runs a program on the host."""
