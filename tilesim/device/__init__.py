"""The chip: its description, its costs, the program that it runs, and the engine that runs it."""
