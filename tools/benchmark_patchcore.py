#!/usr/bin/env python
"""Score PatchCore per part beside a model, on the model's masks and the true ones. Needs the extra `patchcore`."""

import argparse
from pathlib import Path

from occlusion_anomaly.baselines.patchcore import score_patchcore
from occlusion_anomaly.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("data", type=Path, metavar="SET_DIR", help="laid out as datasets/README.md says")
    parser.add_argument("--piles", type=int, metavar="N", help="use the first N (default: all)")
    args = parser.parse_args()
    print(score_patchcore(args.data, args.model, args.piles))


if __name__ == "__main__":
    raise SystemExit(run_command(main))
