"""Ops whose indices are data."""
