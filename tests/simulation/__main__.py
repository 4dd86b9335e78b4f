"""python -m tests.simulation --seeds 10000, or --seed N to replay one with its trace."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation import trace
from tests.simulation.checker import Violation, check
from tests.simulation.scenario import Scenario


def judge(seed):
    scenario = Scenario(seed)
    try:
        check(scenario.run())
    except Violation as violation:
        return scenario.world.history, str(violation)
    except Exception as error:
        return scenario.world.history, f"The simulation failed: {error!r}"
    return scenario.world.history, None


def tally(seed):
    history, verdict = judge(seed)
    return seed, verdict, Counter(entry["kind"] for entry in history)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    if given.seed is not None:
        history, verdict = judge(given.seed)
        print(*trace.lines(history), verdict or "Every promise holds.", sep="\n")
        return bool(verdict)
    began, totals, failed = time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(given.processes) as pool:
        seeds = range(given.first, given.first + given.seeds)
        for seed, verdict, counts in pool.map(tally, seeds, chunksize=10):
            totals += counts
            if verdict:
                failed += 1
                print(f"--seed {seed}: {verdict}", flush=True)
    print(
        f"{given.seeds:,} seeds, {failed} failed: {totals['start']:,} attempts, "
        f"{totals['fault']:,} faults and {totals['operator']:,} operations "
        f"in {time.monotonic() - began:.0f} s"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
