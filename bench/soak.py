"""Check seeded random graphs, layouts and tile counts against NumPy, with bounds checks on.

python -m bench.soak [--graphs 10000] [--first-seed 0]
"""

import argparse
import os
import sys
import traceback

# Numba reads this as it is imported.
os.environ["NUMBA_BOUNDSCHECK"] = "1"

from tests.support.random_graphs import STRATEGIES, RandomGraph

# The searches take most of the time, so they get every fifth graph between them.
TURNS = (*STRATEGIES[:3], "unwind") * 2 + STRATEGIES[3:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    failed = 0
    for done, seed in enumerate(range(args.first_seed, args.first_seed + args.graphs), 1):
        strategy, inplace = TURNS[seed % len(TURNS)], seed % 3 > 0
        try:
            RandomGraph(seed).check(strategy, inplace)
        except Exception:
            failed += 1
            print(f"seed {seed} ({strategy}, inplace={inplace}):\n{traceback.format_exc()}")
        if done % 500 == 0:
            print(f"{done} graphs checked", flush=True)
    print(f"{args.graphs - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
