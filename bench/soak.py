"""Check seeded random graphs, layouts and tile counts against NumPy, with bounds checks on.

python -m bench.soak [--graphs 10000] [--first-seed 0]

Every fourth seed also has a graph in half, whose values span 1e-8 to 1e12.
Every fiftieth also has a network on replicas, tensor-parallel chips and Streaming Memory.
A seed alone decides its graph, so ranges of seeds can run side by side.
"""

import argparse
import os
import sys
import traceback
from collections import Counter

# Numba reads this as it is imported.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["TILESIM_VERIFY"] = "1"

from tests.support import wide_ranges
from tests.support.random_networks import RandomNetwork
from tests.support.random_programs import soak_case
from tilesim.base.catalog import RULES, STRATEGIES

# The searches take most of the time, so they get 3 graphs in 19 between them.
TURNS = (*(*RULES, "unwind") * 3, "unwind", *(name for name in STRATEGIES if name not in RULES))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    failed, outcomes = 0, Counter()
    for done, seed in enumerate(range(args.first_seed, args.first_seed + args.graphs), 1):
        strategy, inplace = TURNS[seed % len(TURNS)], seed % 5 > 0
        try:
            plan = soak_case(seed).check(strategy, inplace)
            outcomes["kept"] += bool(plan.options.keep_float)
            if seed % 4 == 0:
                outcomes[wide_ranges.check(seed)] += 1
            if seed % 50 == 0:
                RandomNetwork(seed).check()
        except Exception:
            failed += 1
            trace = traceback.format_exc()
            print(f"seed {seed} ({strategy}, inplace={inplace}):\n{trace}", flush=True)
        if done % 500 == 0:
            print(f"{done} graphs checked", flush=True)
    print(f"Of those in half, {outcomes['right']} were right and {outcomes['refused']} refused")
    print(f"{outcomes['kept']} programs were refused in half, and right with the way out")
    print(f"{args.graphs - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
