"""The ``occlusion-anomaly`` command. Each command imports its own needs, since torch takes seconds to load."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from . import __version__
from .errors import InputError

EXIT_UNREAD, EXIT_WRONG_CALL, EXIT_INTERRUPTED = 1, 2, 130


def _demo(args: argparse.Namespace) -> int:
    sample = Path(__file__).parent / "sample"
    args.model, args.labels = sample / "model", sample / "piles" / "labels.json"
    return _evaluate(args)


def _fit(args: argparse.Namespace) -> int:
    from .engine.fitting import fit

    fit(**{key: value for key, value in vars(args).items() if key != "run" and value is not None})
    return 0


def _calibrate(args: argparse.Namespace) -> int:
    from .engine.calibration import calibrate

    calibrate(args.model, args.piles, false_reject=args.false_reject, device=args.device, progress=args.progress)
    return 0


def _inspect(args: argparse.Namespace) -> int:
    from .inspection import Inspector
    from .io.sources import list_sources
    from .reporting.run import DRAWINGS, inspect_sources

    sources = list_sources(args.inputs, skip=args.out / DRAWINGS)
    inspector = Inspector(args.model, args.device)
    report = inspect_sources(
        inspector, sources, args.out, max_frames=args.max_frames, draw=args.draw, progress=args.progress
    )
    print(f"{report.summary()}\nReport: {args.out / 'report.html'}")
    return EXIT_UNREAD if report.unread else 0


def _evaluate(args: argparse.Namespace) -> int:
    from .engine.scoring import evaluate, format_comparison

    figures, report = evaluate(args.model, args.labels, args.out, device=args.device, progress=args.progress)
    print(report.summary(), "\nThe parts that show well enough to judge, against their labels:\n", sep="\n")
    print(format_comparison(figures), f"\nReport: {args.out / 'report.html'}", sep="\n")
    return EXIT_UNREAD if report.unread else 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="occlusion-anomaly", description="Find every part in a pile and call it good, defective or hidden."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> Callable[..., object]:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        sub.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
        sub.add_argument("--no-progress", dest="progress", action="store_false", help="show no progress bars")
        return sub.add_argument

    piles_help = "a folder of unlabelled photos of piles of good parts"
    rate_help = "the share of good parts that may be called defective"
    add = command("demo", _demo, "judge 12 piles of forks with the model that ships")
    add("--out", type=Path, default=Path("output/demo"), metavar="DIR", help="default: %(default)s")

    add = command("fit", _fit, "train a model on photos of good parts")
    add("good", type=Path, metavar="GOOD", help="a folder of photos with one good part each, or a COCO labels file")
    add("--out", type=Path, required=True, metavar="MODEL", help="the folder to save the model in")
    add("--piles", type=Path, metavar="GOOD_PILES", help=f"{piles_help}, to set the threshold on")
    add("--minutes", type=float, metavar="M", help="the time to take (default: 12)")
    add("--false-reject", type=float, metavar="R", help=f"{rate_help} (default: 0.02)")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--steps", type=_positive, metavar="N", help="train for N steps instead of --minutes, for a repeatable run")
    add("--overwrite", action="store_true", help="replace a model that is already in MODEL")
    add("--config", type=Path, metavar="FILE", help="a Detectron2 config in place of the default one")
    add("--set", dest="overrides", nargs="+", metavar="KEY VALUE", help="override config keys")

    add = command("calibrate", _calibrate, "set a model's threshold on real piles of good parts")
    add("model", type=Path, metavar="MODEL")
    add("piles", type=Path, metavar="GOOD_PILES", help=piles_help)
    add("--false-reject", type=float, metavar="R", help=f"{rate_help} (default: the model's)")

    add = command("inspect", _inspect, "judge the parts in images or video")
    add("model", type=Path, metavar="MODEL")
    add("inputs", nargs="+", metavar="INPUT", help="an image, a folder, a video file or a camera's number")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results and the report")
    add("--max-frames", type=_positive, metavar="N", help="stop each video or camera after N frames")
    add("--no-draw", dest="draw", action="store_false", help="write no drawn images")

    add = command("evaluate", _evaluate, "judge labelled images and compare with their labels")
    add("model", type=Path, metavar="MODEL")
    add("labels", type=Path, metavar="LABELS_JSON", help="a COCO file, with its images beside it or in images/")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results and metrics.json")
    return parser


def run_command(run: Callable[[], int | None]) -> int:
    """Run a command of the package or of ``tools/``, and turn the errors that a user can mend into one line."""
    try:
        return run() or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_WRONG_CALL
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("occlusion_anomaly").setLevel(logging.INFO)
    return run_command(lambda: args.run(args))
