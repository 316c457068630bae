#!/usr/bin/env python
"""Run the paper's experiments on one part set and print its tables. See docs/paper.md."""

import argparse
from pathlib import Path

from benchmarks.paper import ROWS, reproduce
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="SET_DIR", help="a folder with good/, pairs/ and singles/")
    parser.add_argument("--out", type=Path, default=Path("output/paper"), help="finished rows here are kept")
    parser.add_argument("--minutes", type=float, default=8.0, help="training time of each row (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of: {', '.join(row.key for row in ROWS)}")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE", help="config overrides for every row")
    args = parser.parse_args()
    print(reproduce(args.data, args.out, args.minutes, args.seed, args.only, args.set))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
