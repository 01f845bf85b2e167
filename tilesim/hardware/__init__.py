"""The target, and what copies and vertices cost on it."""
