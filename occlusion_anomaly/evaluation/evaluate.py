"""`evaluate` and `demo`: judge labelled images with a saved model and compare. An exported model needs no torch."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..data.datasets.load import load_dataset
from ..data.extraction.harvest import Harvester
from ..errors import FileError
from ..inference.frame_sources import ImageResult, Result
from ..inference.run import Run
from ..io.files import write_json
from ..io.output_folder import MISTAKES, REPORT
from ..io.sources import list_sources
from ..visualization.report import ImageCard
from .matching import ImageOutcome, compare
from .metrics import Metrics, all_metrics, format_metric
from .mistakes import Mistakes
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
FINDINGS = {
    "escape": "{:.1%} of the defective parts passed as good, covered ones included (escapes).",
    "recall": "{:.1%} of the {defective} defective parts whose defect shows were rejected (recall).",
    "false_reject": "False rejects were {:.1%} of the {good} good parts.",
    "clear_passed": "{:.1%} of the good parts in full view passed.",
}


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
    mistakes = Mistakes(run.report, dataset.categories)

    def score(result: Result) -> None:
        if not isinstance(result, ImageResult):
            return
        outcomes.append(compare(records[Path(str(result.source.location))], result.entry["parts"]))
        mistakes.add(result, outcomes[-1])

    metrics: Metrics = {}

    def finish() -> None:
        metrics.update(all_metrics(outcomes, dataset.categories), not_scored=dataset.left_out)
        for name, cause in dataset.left_out.items():
            run.report.not_judged.add(0, ImageCard(name, f"Not scored: {cause}"))
        write_json(run.out / "metrics.json", metrics)
        plot_anomaly(metrics, outcomes, run.out / "anomaly.png")
        plot_localization(metrics, run.out / "localization.png")
        mistakes.write(run.out / MISTAKES)
        plots = {name: (run.out / f"{name}.png").read_bytes() for name in ("anomaly", "localization")}
        photos = [card.photo for cards in mistakes.cards.values() for card in cards]
        run.report.write(run.out / REPORT, "evaluation.html", photos, plots=plots, mistakes=mistakes, **_page(metrics))

    return metrics if run(list_sources(list(records)), [score], finish) else None


def _findings(metrics: Metrics) -> list[str]:
    return [text.format(metrics[key], **metrics) for key, text in FINDINGS.items() if metrics[key] is not None]


def _confusion(metrics: Metrics) -> dict[str, dict[str, int]]:
    return {"no such part" if truth == "spurious" else truth: row for truth, row in metrics["confusion"].items()}


def _page(metrics: Metrics) -> dict[str, Any]:
    rejected = [row["defective"] for row in metrics["confusion"].values()]
    precision = metrics["precision"] and (
        f"Precision is {metrics['precision']:.2f}: recall / (recall + false rejects), as if good and defective parts "
        f"were equally many, as in the paper. In this table's own mix, {rejected[1]} of {sum(rejected)} rejects are "
        f"defective, which is {rejected[1] / sum(rejected):.2f}."
    )
    by_defect = sorted(metrics["recall_by_defect"].items(), key=lambda item: item[1]["recall"])
    return {
        "metrics": metrics,
        "findings": _findings(metrics),
        "precision": precision or "",
        "confusion": _confusion(metrics),
        "by_defect": {name: {"parts": row["parts"], "recall": f"{row['recall']:.0%}"} for name, row in by_defect},
        "headline": {key: {"value": format_metric(metrics[key])} for key in HEADLINE},
    }


def format_comparison(metrics: Metrics) -> str:
    """The confusion matrix and the headline metrics, for a terminal."""
    rows = [[truth, *row.values()] for truth, row in _confusion(metrics).items()]
    lines = [*_findings(metrics), "", tabulate(rows, ["label \\ verdict", *metrics["confusion"]["good"]]), ""]
    for key in HEADLINE:
        reason = f" ({metrics['undefined'][key]})" if metrics[key] is None else ""
        lines.append(f"{key:<13}{format_metric(metrics[key])}{reason}")
    return "\n".join(lines)
