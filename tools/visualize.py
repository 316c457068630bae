#!/usr/bin/env python
"""Draw the samples that the trainer gets, or the predictions of the checkpoint in MODEL.WEIGHTS."""

import argparse
from pathlib import Path

from occlusion_anomaly.cli import run_command
from occlusion_anomaly.engine.train_net import add_data_arguments, setup
from occlusion_anomaly.engine.visualize import draw_predictions, draw_samples
from occlusion_anomaly.io.images import write_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", choices=["samples", "predictions"], required=True)
    parser.add_argument("--config-file", required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--count", type=int, default=16, help="how many images at most (default: %(default)s)")
    parser.add_argument("--input", action="append", default=[], help="an image or folder in place of the test set")
    add_data_arguments(parser)
    parser.add_argument("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config overrides")
    args = parser.parse_args()
    cfg, trainer = setup(args)
    if args.source == "samples":
        drawings = draw_samples(cfg, trainer, args.count)
    else:
        drawings = draw_predictions(cfg, trainer, args.input, args.count)
    for name, image in drawings:
        write_image(args.out / f"{name}.png", image)


if __name__ == "__main__":
    raise SystemExit(run_command(main))
