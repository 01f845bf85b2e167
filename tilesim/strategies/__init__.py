"""Strategies: they choose the layouts that a graph leaves free."""
