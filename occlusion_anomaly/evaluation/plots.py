"""Plots of the evaluators' metrics. They use no pyplot, so they need no display and leave its state alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .matching import ImageOutcome
from .metrics import Metrics, format_metric, ranking_scores

BAR_COLOURS = ("#0072b2", "#e69f00", "#56b4e9", "#333333")  # safe for colour-blind readers


def _bars(axes: Axes, groups: dict[str, Metrics], keys: Sequence[str], title: str) -> None:
    width = 0.8 / len(keys)
    for index, key in enumerate(keys):
        heights = np.array([group[key] for group in groups.values()], float)  # undefined ones get no bar
        axes.bar(
            np.arange(len(groups)) + (index + 0.5) * width - 0.4, heights, width, label=key, color=BAR_COLOURS[index]
        )
    names = [f"{name} (n={group['parts']})" for name, group in groups.items()]
    axes.set_xticks(range(len(groups)), names, rotation=40, ha="right", parse_math=False)
    axes.set(title=title, ylim=(0, 1.15))
    axes.legend(loc="upper center", ncols=len(keys), fontsize="small", frameon=False)


def plot_localization(metrics: Metrics, path: Path) -> None:
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    by_angle, by_occlusion = figure.subplots(1, 2, width_ratios=(3, 2))
    keys = ("found", "box_iou", "mask_iou", "confidence")
    _bars(by_angle, metrics["by_angle"], keys, "By angle, in degrees")
    _bars(by_occlusion, metrics["by_occlusion"], keys, "By occlusion")
    figure.savefig(path)


def plot_anomaly(metrics: Metrics, images: Sequence[ImageOutcome], path: Path) -> None:
    figure = Figure(figsize=(14, 4.5), layout="constrained")
    matrix, curve, kinds = figure.subplots(1, 3)
    confusion = metrics["confusion"]
    counts = np.array([list(row.values()) for row in confusion.values()])
    matrix.imshow(counts, cmap="Blues", vmin=0, vmax=2 * counts.max() + 1)
    for (row, column), count in np.ndenumerate(counts):
        matrix.text(column, row, str(count), ha="center", va="center")
    matrix.set_xticks(range(counts.shape[1]), list(confusion["good"]))
    matrix.set_yticks(range(len(counts)), list(confusion))
    matrix.set(title="Confusion matrix", xlabel="Verdict", ylabel="Label")

    labels = [label for image in images for label in image.labels]
    good, bad = ranking_scores(labels, False), ranking_scores(labels, True)
    if metrics["auroc"] is not None:
        cuts = np.unique([*good, *bad])
        curve.plot(*([*(1 - np.searchsorted(scores, cuts) / len(scores)), 0] for scores in (good, bad)))
    title = f"ROC (area {format_metric(metrics['auroc'])})"
    curve.set(title=title, xlabel="Good parts rejected", ylabel="Defective parts rejected", xlim=(0, 1), ylim=(0, 1))
    _bars(kinds, metrics["recall_by_defect"], ("recall",), "Recall by defect")
    figure.savefig(path)
