"""Experiments on models: their inputs, sweeps over them, and baselines to hold them to."""

# In percent. It is here because `--help` and the pytest plugin show it, and may import no NumPy.
DEFAULT_TOLERANCE = 1.0
