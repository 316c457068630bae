#!/usr/bin/env python
"""Send images to `serve` on this machine, and compare its answers, its time and its memory with `Inspector`'s."""

import argparse
from pathlib import Path

from benchmarks.serve import benchmark_serve
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="images, or folders of them")
    parser.add_argument("--out", type=Path, default=Path("output/serve"))
    parser.add_argument("--requests", type=int, default=5000, help="of four clients together (default: %(default)s)")
    args = parser.parse_args()
    print(benchmark_serve(args.model, args.images, args.out, args.requests))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
