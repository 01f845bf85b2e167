"""The names of the built-in strategies, for front ends that must start without Numba."""

STRATEGIES = {
    "linear": "every free tensor gets the rotated linear mapping",
    "direct": "a direct consumer creates the layout; else linear",
    "unwind": "PopART's choice: creators' layouts are carried back through views",
    "search": "a search for the fewest cycles that fit",
    "search-memory": "a search for the emptiest fullest tile",
}
RULES = ("linear", "direct", "unwind")
