"""What every other part needs: errors, dtypes, limits, options and files."""
