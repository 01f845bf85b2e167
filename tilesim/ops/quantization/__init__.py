"""Real numbers held as scaled integers, and exact products of integers."""
