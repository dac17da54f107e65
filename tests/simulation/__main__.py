"""python -m tests.simulation SEEDS [FIRST]"""

import sys
from collections import Counter

from tests.simulation.scenario import simulate


def main(seeds="100", first="0"):
    starts, requeues, steps, failed = Counter(), Counter(), 0, 0
    for seed in range(int(first), int(first) + int(seeds)):
        try:
            outcome = simulate(seed)
        except AssertionError as error:
            failed += 1
            print(f"seed {seed}: {error}", flush=True)
            continue
        starts[outcome.kind] += outcome.starts
        requeues[outcome.kind] += outcome.requeues
        steps += outcome.steps
    for kind in starts:
        print(f"{kind}: {starts[kind]:,} requests, {requeues[kind]:,} requeues")
    print(f"{seeds} seeds, {steps:,} steps, {failed} failed")
    return bool(failed)


sys.exit(main(*sys.argv[1:]))
