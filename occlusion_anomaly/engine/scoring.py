"""`evaluate` and `demo`: judge labelled images with a saved model and compare."""

from os import PathLike
from pathlib import Path

from tabulate import tabulate

from ..data.datasets import register_dataset
from ..errors import FileError
from ..evaluation import AnomalyEvaluator, LocalizationEvaluator
from ..evaluation.figures import Figures, all_figures, format_figure
from ..inspection import Inspection, Inspector
from ..io.files import write_json
from ..io.labels import load_labels
from ..io.sources import Source, list_sources
from ..reporting.report import Report
from ..reporting.run import inspect_sources

HEADLINE = ("found", "mask_iou", "spurious", "recall", "false_reject", "precision", "good_passed", "auroc")


def evaluate(
    model: str | PathLike[str],
    labels: str | PathLike[str],
    out: str | PathLike[str],
    *,
    device: str | None = None,
    progress: bool = False,
) -> tuple[Figures, Report]:
    """Write what `inspect` does, with metrics.json and the plots. The parts of an unreadable image count as missed."""
    dataset, out = load_labels(Path(labels)), Path(out)
    records = {Path(record["file_name"]): record for record in dataset.records}
    if not records or len(records) < len(dataset.records):
        raise FileError(str(labels), "it lists one image file twice" if records else "it lists no images")
    name = f"occlusion_anomaly:{labels}"
    register_dataset(name, dataset)
    localization, anomaly = LocalizationEvaluator(name, out), AnomalyEvaluator(name, out)

    def score(source: Source, result: Inspection) -> None:
        record = records[Path(str(source.location))]
        if not result.error and (result.width, result.height) != (record["width"], record["height"]):
            sizes = f"{result.width}x{result.height}, but its labels say {record['width']}x{record['height']}"
            raise FileError(record["file_name"], f"it is {sizes}")
        anomaly.add(record["image_id"], [part.to_json() for part in result.parts])

    report = inspect_sources(
        Inspector(model, device), list_sources(list(records)), out, progress=progress, on_result=score
    )
    localization.outcomes = anomaly.outcomes  # both match parts the same way
    localization.evaluate()
    anomaly.evaluate()
    figures = all_figures(list(anomaly.outcomes.values()))
    write_json(out / "metrics.json", figures)
    return figures, report


def format_comparison(figures: Figures) -> str:
    """The confusion matrix and the headline figures, for a terminal."""
    names = {"good": "good", "defective": "defective", "spurious": "no such part"}
    rows = [[names[truth], *row.values()] for truth, row in figures["confusion"].items()]
    lines = [tabulate(rows, ["label \\ verdict", *figures["confusion"]["good"]]), ""]
    for key in HEADLINE:
        reason = f" ({figures['undefined'][key]})" if figures[key] is None else ""
        lines.append(f"{key:<13}{format_figure(figures[key])}{reason}")
    return "\n".join(lines)
