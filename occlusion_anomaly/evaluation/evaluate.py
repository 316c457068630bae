"""`evaluate` and `demo`: judge labelled images with a saved model and compare. An exported model needs no torch."""

from pathlib import Path

from tabulate import tabulate

from ..data.datasets.load import load_dataset
from ..data.extraction.harvest import Harvester
from ..errors import FileError
from ..inference.frame_sources import ImageResult, Result
from ..inference.run import Run
from ..io.files import write_json
from ..io.output_folder import REPORT
from ..io.sources import list_sources
from ..visualization.report import ImageCard, TopK
from .matching import ImageOutcome, compare
from .metrics import Metrics, all_metrics, format_metric
from .plots import plot_anomaly, plot_localization

HEADLINE = (
    "escape",
    "recall",
    "false_reject",
    "clear_passed",
    "good_passed",
    "found",
    "mask_iou",
    "spurious",
    "phantom_good",
    "precision",
    "auroc",
)
MAX_MISTAKES = 12
MISSED_RANK = 1.0  # as bad as a verdict that is wrong by this much anomaly score


def evaluate(run: Run, labels: Path) -> Metrics | None:
    """Write what `inspect` does, with metrics.json and the plots. The parts of an unreadable image count as missed.

    An image that is absent, is unlike its labels, or has none and shows no part, is listed as not scored.
    Returns None in a process that leaves the writing to another.
    """
    dataset = load_dataset(labels, Harvester(None, progress=run.progress), "test", strict=False)
    records = {Path(record["file_name"]): record for record in dataset.records}
    if not records or len(records) < len(dataset.records):
        raise FileError(labels, "it lists one image file twice" if records else "it lists no images")
    outcomes: list[ImageOutcome] = []
    mistakes = TopK(MAX_MISTAKES)

    def score(result: Result) -> None:
        if not isinstance(result, ImageResult):
            return
        outcomes.append(compare(records[Path(str(result.source.location))], result.entry["parts"]))
        wrong = _mistakes(outcomes[-1], run.report.threshold)
        if wrong and result.thumbnail:
            mistakes.add(max(wrong)[0], ImageCard(result.source.name, [text for _, text in wrong], result.thumbnail))

    metrics: Metrics = {}

    def finish() -> None:
        metrics.update(all_metrics(outcomes, dataset.categories), not_scored=dataset.left_out)
        for name, cause in dataset.left_out.items():
            run.report.not_judged.add(0, ImageCard(name, [f"Not scored: {cause}"], None))
        write_json(run.out / "metrics.json", metrics)
        plot_anomaly(metrics, outcomes, run.out / "anomaly.png")
        plot_localization(metrics, run.out / "localization.png")
        headline = {key: format_metric(metrics[key]) for key in HEADLINE}
        plots = {name: (run.out / f"{name}.png").read_bytes() for name in ("anomaly", "localization")}
        run.report.write(run.out / REPORT, "evaluation.html", headline=headline, plots=plots, mistakes=mistakes)

    return metrics if run(list_sources(list(records)), [score], finish) else None


def _mistakes(image: ImageOutcome, threshold: float) -> list[tuple[float, str]]:
    """How bad each is, and what went wrong."""
    wrong = [(MISSED_RANK, "No such part, but rejected") for verdict in image.spurious if verdict == "defective"]
    for label in image.labels:
        truth = f"defective ({label.defect or 'unnamed'})" if label.defective else "good"
        if label.part is None or label.anomaly_score is None:
            wrong.append((MISSED_RANK, f"Missed a part that is {truth}"))
        elif label.defective != (label.verdict == "defective"):
            wrong.append(
                (
                    abs(label.anomaly_score - threshold),
                    f"Part {label.part + 1} is {truth}, but was called {label.verdict}",
                )
            )
    return wrong


def format_comparison(metrics: Metrics) -> str:
    """The confusion matrix and the headline metrics, for a terminal."""
    names = {"good": "good", "defective": "defective", "spurious": "no such part"}
    rows = [[names[truth], *row.values()] for truth, row in metrics["confusion"].items()]
    lines = [tabulate(rows, ["label \\ verdict", *metrics["confusion"]["good"]]), ""]
    for key in HEADLINE:
        reason = f" ({metrics['undefined'][key]})" if metrics[key] is None else ""
        lines.append(f"{key:<13}{format_metric(metrics[key])}{reason}")
    return "\n".join(lines)
