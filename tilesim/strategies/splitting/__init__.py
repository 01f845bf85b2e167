"""Where to cut a model whose user has placed no op on a chip."""
