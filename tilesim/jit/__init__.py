"""The route through Numba, and its cache."""
