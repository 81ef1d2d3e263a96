"""The coverage audit: python benchmarks/audit.py [--quick] [--only TEXT] [--seed N]

Runs the `CASES` of every `audit_*.py` in this folder. Exits with 1 if the product's claims are false more
often than delta allows, or if a mutant with a charge removed goes unnoticed.
"""

import argparse
import importlib
import sys
from pathlib import Path

from coverage_simulation import HONEST, Case, simulate


def all_cases() -> list[Case]:
    files = sorted(Path(__file__).parent.glob("audit_*.py"))
    return [case for file in files for case in importlib.import_module(file.stem).CASES]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="only the trials that the test suite runs")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases whose names hold TEXT")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = [c for c in all_cases() if options.only in c.name and (c.quick_trials or not options.quick)]
    if not cases:
        parser.error(f"no case's name holds {options.only!r}")
    faults = 0
    for case in cases:
        trials = case.quick_trials if options.quick else case.trials
        print(f"{case.name} (delta {float(case.delta):g}, {trials:,} trials)", flush=True)
        for outcome in simulate(case, trials, options.seed):
            good, bad = ("holds", "FALSE TOO OFTEN") if outcome.variant == HONEST else ("caught", "MISSED")
            rate = outcome.failures / trials
            print(
                f"  {outcome.variant:<44} false {rate:6.1%} = {rate / case.delta:4.2f} delta  "
                f"{good if outcome.passed else bad}"
            )
            faults += not outcome.passed
    print(f"{len(cases)} cases, {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
