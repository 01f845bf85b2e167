"""The ops of a SplineCNN layer."""
