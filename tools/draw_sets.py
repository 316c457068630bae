#!/usr/bin/env python
"""Render sets of nails, washers, gears and brackets for tools/benchmark.py."""

import argparse
from pathlib import Path

from occlusion_anomaly.baselines.drawn_sets import draw_sets
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="NEW_DIR")
    draw_sets(parser.parse_args().out)


if __name__ == "__main__":
    raise SystemExit(run_command(main))
