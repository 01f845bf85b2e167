"""The strategies that search."""
