"""The names of the built-in strategies, for front ends that must start without Numba."""

STRATEGIES = {
    "linear": "every free tensor gets the rotated linear mapping",
    "direct": "a direct consumer creates the layout; else linear",
    "unwind": "creators' layouts are carried back through views and elementwise ops",
    "popart": "PopART's choice: as unwind, with PopART's own, fewer, roles",
    "search": "a search for the fewest cycles that fit, which also fuses ops",
    "search-layouts": "the same search, with no fusing and no kept copies of constants",
    "search-memory": "a search for the emptiest fullest tile",
}
RULES = ("linear", "direct", "unwind", "popart")
# Raised once with each release that moves simulated figures, so that gates can say so.
COST_REVISION = 3
