#!/usr/bin/env python
"""Make a conveyor video of a set's piles, inspect it, and score the tracks beside single frames."""

import argparse
from pathlib import Path

from benchmarks.belt import benchmark_belt
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("data", type=Path, metavar="SET_DIR", help="laid out as datasets/README.md says")
    parser.add_argument("--out", type=Path, default=Path("output/belt"))
    parser.add_argument("--piles", type=int, default=70, metavar="N", help="use the first N (default: %(default)s)")
    args = parser.parse_args()
    print(benchmark_belt(args.model, args.data / "piles/labels.json", args.out, args.piles))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
