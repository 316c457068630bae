#!/usr/bin/env python
"""Fit and score every part set in DATA_DIR and print one table. Options not listed here go to `fit`."""

import argparse
from pathlib import Path

from benchmarks.accuracy import benchmark, find_sets
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, metavar="DATA_DIR", help="laid out as datasets/README.md says")
    parser.add_argument("--sets", nargs="+", default=[], metavar="NAME", help="only these")
    parser.add_argument("--out", type=Path, default=Path("output/benchmark"), help="its models are replaced")
    args, fit_options = parser.parse_known_args()
    print(benchmark(find_sets(args.data, args.sets), args.out, fit_options))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
