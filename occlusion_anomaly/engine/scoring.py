"""`evaluate` and `demo`: judge labelled images with a saved model and compare. An exported model needs no torch."""

from html import escape
from pathlib import Path

from tabulate import tabulate

from ..data.photos import load_dataset
from ..errors import FileError
from ..evaluation.figures import Figures, all_figures, format_figure
from ..evaluation.matching import ImageOutcome, compare
from ..evaluation.plots import plot_anomaly, plot_localization
from ..inspection.team import Team
from ..io.files import write_json
from ..io.sources import list_sources
from ..reporting import page
from ..reporting.report import Worst
from ..reporting.run import Judged, Run

HEADLINE = ("found", "mask_iou", "spurious", "recall", "false_reject", "precision", "good_passed", "auroc")
MAX_MISTAKES = 12
MISSED_RANK = 1.0  # as bad as a verdict that is wrong by this much anomaly score


def evaluate(run: Run, labels: Path, team: Team) -> Figures | None:
    """Write what `inspect` does, with metrics.json and the plots. The parts of an unreadable image count as missed.

    Returns None in a process that leaves the writing to another.
    """
    dataset = load_dataset(labels, run.progress, split="test")
    records = {Path(record["file_name"]): record for record in dataset.records}
    if not records or len(records) < len(dataset.records):
        raise FileError(labels, "it lists one image file twice" if records else "it lists no images")
    outcomes: list[ImageOutcome] = []
    mistakes = Worst(MAX_MISTAKES)

    def score(image: Judged) -> None:
        outcomes.append(compare(records[Path(str(image.source.location))], image.entry["parts"]))
        wrong = _mistakes(outcomes[-1], run.inspector.manifest.calibration.threshold)
        if wrong and image.thumbnail:
            text = "<br>".join(escape(text) for _, text in wrong)
            picture = page.image(image.thumbnail, "The parts, coloured by verdict")
            mistakes.add(
                max(wrong)[0], f"<section><h3>{escape(image.source.name)}</h3><p>{text}</p>{picture}</section>"
            )

    run.on_image = score
    if not run(list_sources(list(records)), team):
        return None
    figures = all_figures(outcomes)
    write_json(run.out / "metrics.json", figures)
    plot_anomaly(figures, outcomes, run.out / "anomaly.png")
    plot_localization(figures, run.out / "localization.png")
    comparison = [
        "<h2>Against the labels</h2>",
        page.table(HEADLINE, [[format_figure(figures[key]) for key in HEADLINE]]),
        *(page.image((run.out / f"{name}.png").read_bytes(), name, "png") for name in ("anomaly", "localization")),
        *mistakes.section("Images with mistakes", "metrics.json counts all"),
    ]
    run.report.write(run.out / "report.html", comparison)
    return figures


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


def format_comparison(figures: Figures) -> str:
    """The confusion matrix and the headline figures, for a terminal."""
    names = {"good": "good", "defective": "defective", "spurious": "no such part"}
    rows = [[names[truth], *row.values()] for truth, row in figures["confusion"].items()]
    lines = [tabulate(rows, ["label \\ verdict", *figures["confusion"]["good"]]), ""]
    for key in HEADLINE:
        reason = f" ({figures['undefined'][key]})" if figures[key] is None else ""
        lines.append(f"{key:<13}{format_figure(figures[key])}{reason}")
    return "\n".join(lines)
