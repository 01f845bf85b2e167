"""From a graph to a plan: choose layouts, assemble the program, and give it addresses."""
