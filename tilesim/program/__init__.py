"""Variables, steps and the tree of them; their liveness, their addresses and their price."""
