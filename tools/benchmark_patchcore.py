#!/usr/bin/env python
"""Score PatchCore and Dinomaly per part beside a model, on its masks and the true ones. Needs the extra `patchcore`."""

import argparse
from pathlib import Path

from occlusion_anomaly.baselines.per_part import score_baselines
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("data", type=Path, metavar="SET_DIR", help="laid out as datasets/README.md says")
    parser.add_argument("--piles", type=int, metavar="N", help="use the first N (default: all)")
    args = parser.parse_args()
    print(score_baselines(args.data, args.model, args.piles))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
