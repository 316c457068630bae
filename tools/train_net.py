#!/usr/bin/env python
"""Train or evaluate a config with Detectron2's usual flags. See docs/plugin.md."""

from occlusion_anomaly.cli import run_command
from occlusion_anomaly.engine import train_net

if __name__ == "__main__":
    args = train_net.argument_parser().parse_args()
    raise SystemExit(run_command(lambda: train_net.main(args)))
