"""The ``occlusion-anomaly`` command. Each command imports its own needs, since torch takes seconds to load."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import __version__
from .errors import InputError

if TYPE_CHECKING:
    from .inference.run import Run

EXIT_UNREAD, EXIT_WRONG_CALL, EXIT_INTERRUPTED = 1, 2, 130


def _demo(args: argparse.Namespace) -> int:
    sample = Path(__file__).parent / "sample"
    args.model, args.labels = sample / "model", sample / "piles" / "labels.json"
    return _evaluate(args)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key, value in vars(args).items() if key != "run" and value is not None}


def _fit(args: argparse.Namespace) -> int:
    from .engine.fit.run import fit

    fit(**_options(args))
    return 0


def _refine(args: argparse.Namespace) -> int:
    from .engine.refine.run import refine

    refine(**_options(args))
    return 0


def _serve(args: argparse.Namespace) -> int:
    from .serving.run import serve

    serve(**_options(args))
    return 0


def _calibrate(args: argparse.Namespace) -> int:
    from .inference.calibration import calibrate

    calibrate(**_options(args))
    return 0


def _export(args: argparse.Namespace) -> int:
    from .deploy.export import export

    export(**_options(args))
    return 0


def _start(args: argparse.Namespace, **options: Any) -> "Run":
    from .inference import Inspector
    from .inference.distributed import DistributedContext
    from .inference.run import Run

    context = DistributedContext.from_environment()
    inspector = Inspector(args.model, context.local_device(args.device), args.runtime)
    return Run(inspector, args.out, context, progress=args.progress, **options)


def _inspect(args: argparse.Namespace) -> int:
    from .inference.sinks import print_json_lines
    from .io.labels.coco_export import export_results
    from .io.output_folder import REPORT
    from .io.sources import list_sources

    def finish() -> None:
        run.report.write(args.out / REPORT)
        if args.coco:
            export_results(args.out, sources)

    sources = list_sources(args.inputs)
    run = _start(args, max_frames=args.max_frames, draw=args.draw, draw_video=args.video)
    if run(sources, [print_json_lines] if args.jsonl else [], finish):
        print(f"{run.report.summary()}\nReport: {args.out / REPORT}", file=sys.stderr if args.jsonl else sys.stdout)
    return EXIT_UNREAD if run.report.unread else 0


def _evaluate(args: argparse.Namespace) -> int:
    from .evaluation.evaluate import evaluate, format_comparison

    run = _start(args)
    if metrics := evaluate(run, args.labels):
        print(run.report.summary(), "", sep="\n")
        print(format_comparison(metrics), f"\nReport: {args.out / 'report.html'}", sep="\n")
    return EXIT_UNREAD if run.report.unread or (metrics and metrics["not_scored"]) else 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="occlusion-anomaly", description="Find every part in a pile and call it good, defective, hidden or unsure."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> Callable[..., object]:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        if name != "export":
            default = "CUDA where there is one" if name in ("fit", "refine") else "cpu"
            sub.add_argument("--device", help=f"cpu, cuda or cuda:N (default: {default})")
        if name not in ("export", "serve"):
            sub.add_argument("--no-progress", dest="progress", action="store_false", help="show no progress bars")
        if name not in ("fit", "refine", "export"):
            sub.add_argument("--runtime", choices=("openvino", "torch"), help="default: openvino on a CPU")
        return sub.add_argument

    piles_help = "a folder of unlabelled photos of piles of good parts"
    precision = {
        "choices": ("auto", "int8", "float"),
        "help": "of the ONNX graphs; auto is int8 if verdicts survive it",
    }
    region = {"type": Path, "metavar": "MASK_IMAGE", "help": "white where parts are inspected; saved with the model"}
    visible_help = "the share of a part that must show for it to pass"
    rate_help = "the share of good parts that may be called defective"
    add = command("demo", _demo, "judge 12 piles of forks with the model that ships")
    add("--out", type=Path, default=Path("output/demo"), metavar="DIR", help="default: %(default)s")

    add = command("fit", _fit, "train a model on photos of good parts")
    add("good", type=Path, metavar="GOOD", help="photos of one or many good parts each, or labels")
    add("--out", type=Path, required=True, metavar="MODEL", help="the folder to save the model in")
    add("--piles", type=Path, metavar="GOOD_PILES", help=f"{piles_help}, to train on and to set the threshold")
    add("--unsorted", action="store_true", help="the photos show defective parts too; learn the main group only")
    add("--region", **region)
    add("--mm-per-pixel", type=float, metavar="MM", help="the size of a pixel, for pick points in millimetres")
    add("--minutes", type=float, metavar="M", help="about the most time to take (default: 14)")
    add("--false-reject", type=float, metavar="R", help=f"{rate_help} (default: 0.02)")
    add("--min-visible", type=float, metavar="V", help=f"{visible_help} (default: 0.85)")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--steps", type=_positive, metavar="N", help="train for N steps instead of --minutes")
    add("--overwrite", action="store_true", help="replace a model that is already in MODEL")
    add("--resume", action="store_true", help="go on from the checkpoint of the same command")
    add("--weights", type=Path, metavar="PATH", help="timm's resnet18.a1_in1k, as a file or folder on this machine")
    add("--segmenter", metavar="DIR", help="SAM 2.1 tiny, as a folder on this machine; or none, to go by colour alone")
    add("--precision", **precision)
    add("--config", type=Path, metavar="FILE", help="a Detectron2 config in place of the default one")
    add("--set", dest="overrides", nargs="+", metavar="KEY VALUE", help="override config keys")

    add = command("calibrate", _calibrate, "set a model's threshold on real piles of good parts")
    add("model", type=Path, metavar="MODEL")
    add("piles", type=Path, metavar="GOOD_PILES", help=piles_help)
    add("--false-reject", type=float, metavar="R", help=f"{rate_help} (default: the model's)")
    add("--min-visible", type=float, metavar="V", help=f"{visible_help} (default: the model's)")
    add("--region", **region)
    add("--mm-per-pixel", type=float, metavar="MM", help="the size of a pixel, for pick points in millimetres")

    add = command("refine", _refine, "train on from a model with corrected verdicts, or with a new part type")
    add("model", type=Path, metavar="MODEL")
    add("corrections", type=Path, metavar="CORRECTIONS", help="the file that a report saves, labels, or sorted photos")
    add("--out", type=Path, required=True, metavar="NEW_MODEL", help="the folder to save the new model in")
    add("--good", type=Path, metavar="GOOD", help="what a model of format 1 or 2 was fitted on")
    add("--minutes", type=float, metavar="M", help="about the most time to take (default: 3)")
    add("--steps", type=_positive, metavar="N", help="train for N steps instead of --minutes")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--overwrite", action="store_true", help="replace a model that is already in NEW_MODEL")
    add("--segmenter", metavar="DIR", help="as for fit; only a new type and --good need one")
    add("--precision", **precision)

    add = command("serve", _serve, "judge frames for a robot or a PLC, over HTTP and Modbus")
    add("model", type=Path, metavar="MODEL")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results and the report")
    add("--host", metavar="H", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, metavar="P", help="of HTTP (default: 8000)")
    add("--token-file", type=Path, metavar="FILE", help="holds the token that HTTP clients must send")
    add("--camera", metavar="SOURCE", help="a camera, an RTSP URL, or a video file in its place")
    add("--mode", choices=("trigger", "continuous"), help="default: trigger with --modbus-port, else continuous")
    add("--modbus-port", type=int, metavar="P", help="serve the PLC handshake there, such as 502")
    add("--modbus-clients", nargs="+", metavar="ADDRESS", help="the addresses or networks that may use Modbus")
    add("--timeout", type=float, metavar="SECONDS", help="from a trigger until NG is raised (default: 10)")
    add("--keep-mb", type=float, metavar="MB", help="the most to keep of frames that were not OK (default: 1000)")

    add = command("inspect", _inspect, "judge the parts in images or video")
    add("model", type=Path, metavar="MODEL")
    add("inputs", nargs="+", metavar="INPUT", help="an image, a folder, a video file, a camera or an RTSP URL")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results and the report")
    add("--max-frames", type=_positive, metavar="N", help="stop each video or camera after N frames")
    add("--no-draw", dest="draw", action="store_false", help="write no drawn images")
    add("--video", action="store_true", help="write each video or camera again, with its parts drawn")
    add("--jsonl", action="store_true", help="print each part's verdict as a line of JSON as soon as it is known")
    add("--coco", action="store_true", help="write results_coco.json and its images too, for a labelling tool")

    add = command("evaluate", _evaluate, "judge labelled images and compare with their labels")
    add("model", type=Path, metavar="MODEL")
    add("labels", type=Path, metavar="LABELS_JSON", help="a COCO file, or a LabelMe, YOLO or MVTec folder")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results and metrics.json")

    add = command("export", _export, "write a model that runs without torch and Detectron2")
    add("model", type=Path, metavar="MODEL")
    add("--out", type=Path, required=True, metavar="EXPORTED", help="the folder to save it in")
    add("--precision", **precision)
    add("--overwrite", action="store_true", help="replace an exported model that is already there")
    return parser


def run_command(run: Callable[[], int | None]) -> int:
    """Run a command of the package or of ``tools/``, and turn the errors that a user can mend into one line."""
    try:
        return run() or 0
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_WRONG_CALL
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
        return EXIT_WRONG_CALL
    except ModuleNotFoundError as error:
        print(f"error: this command needs {error.name}, which is not installed; see the README", file=sys.stderr)
        return EXIT_WRONG_CALL
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("occlusion_anomaly").setLevel(logging.INFO)
    return run_command(lambda: args.run(args))
