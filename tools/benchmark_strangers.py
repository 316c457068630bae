#!/usr/bin/env python
"""Drop the parts of other sets on a set's piles, and count how many its model rejects."""

import argparse
from pathlib import Path

from benchmarks.foreign_objects import benchmark_foreign_objects
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("data", type=Path, metavar="SET_DIR", help="laid out as datasets/README.md says")
    parser.add_argument("others", type=Path, nargs="+", metavar="OTHER_SET_DIR")
    parser.add_argument("--piles", type=int, default=30, metavar="N", help="use the first N (default: %(default)s)")
    args = parser.parse_args()
    print(benchmark_foreign_objects(args.model, args.data, args.others, args.piles))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
