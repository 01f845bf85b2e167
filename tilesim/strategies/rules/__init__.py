"""The strategies that choose by rule."""
