"""What a strategy chose, in a file. docs/saved-choices.md describes the format."""

FORMAT = 2
