"""The op protocol, the builder with which ops write steps, and the fragments that result."""
