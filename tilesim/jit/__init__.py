"""The route through Numba, and its cache.

Five files override private parts of Numba. `callees`, `pipeline` and `lean_ir` shorten a compile,
and `cache` a load; docs/benchmarks.md says by how much. `cache` also keeps stale or damaged code
from being run, and `dispatchers` keeps Ctrl-C from being lost.
"""
