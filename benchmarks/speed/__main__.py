"""Runs rows of the speed table, each rival right after the product, and prints median ratios."""

import argparse
from statistics import median

from benchmarks.speed.rows import ROWS
from ray_efttsa.engines.ray.startup import connect


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    connect(None)
    for name in arguments.rows or ROWS:
        target, measure = ROWS[name]
        trials = [measure() for _ in range(arguments.repeats)]
        ratios = [ours / max(rivals) for ours, *rivals in (trial.values() for trial in trials)]
        ratio = median(ratios)
        verdict = f"target {target:.2f} {'met' if ratio >= target else 'MISSED'}" if target else ""
        rates = ", ".join(f"{who} {median(t[who] for t in trials):.5g}" for who in trials[0])
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name:16}{ratio:6.2f}x ({spread}) {verdict} | per second: {rates}", flush=True)


if __name__ == "__main__":
    main()
