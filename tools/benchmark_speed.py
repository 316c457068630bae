#!/usr/bin/env python
"""Time a model beside YOLO26n-seg, and time video and the commands. Needs the extra `baselines`."""

import argparse
from pathlib import Path

from benchmarks.speed import benchmark_speed
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("data", type=Path, metavar="SET_DIR", help="laid out as datasets/README.md says")
    parser.add_argument("--out", type=Path, default=Path("output/speed"))
    parser.add_argument("--images", type=int, nargs="+", default=[1000], metavar="N", help="folder sizes to inspect")
    parser.add_argument("--quick", action="store_true", help="only the comparison with YOLO26n-seg")
    args = parser.parse_args()
    for table in benchmark_speed(args.model, args.data, args.out, args.images, args.quick):
        print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    raise SystemExit(run_command(main))
