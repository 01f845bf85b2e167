import os

from hypothesis import HealthCheck, settings

# Each pass then checks the graph that it has made.
os.environ["TILESIM_VERIFY"] = "1"

# Seeded, and with no deadline, because a first call may compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TILESIM_EXAMPLES", "120")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
