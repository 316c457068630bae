"""The metrics that sum up outcomes. One that is undefined is None, and ``undefined`` says why."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..structures.parts import VERDICTS
from .matching import ImageOutcome, Outcome

Metrics = dict[str, Any]
CLEAR = 0.95  # the visible share from which a part is in full view
ANGLE_BIN = 15
VISIBLE_BINS = ((0.9, "90-100% visible"), (0.7, "70-90% visible"), (0.0, "50-70% visible"))
_NEEDS = {
    "found": "labelled parts",
    "spurious": "labelled parts",
    "best_box_iou": "labelled parts",
    "box_iou": "parts that were found",
    "confidence": "parts that were found",
    "mask_iou": "parts that were found with a mask",
    "recall": "defective parts among the labels",
    "false_reject": "good parts among the labels",
    "escape": "defective parts among the labels",
    "clear_passed": "good parts in full view among the labels",
    "phantom_good": "labelled parts",
    "good_passed": "good parts among the labels",
    "precision": "good and defective parts among the labels, and a part called defective",
    "f1": "good and defective parts among the labels, and a part called defective",
    "auroc": "good and defective parts among the labels",
}


def _ratio(count: float, total: float) -> float | None:
    return round(float(count) / total, 4) if total else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _ratio(sum(known), len(known))


def _explained(metrics: Metrics) -> Metrics:
    return {**metrics, "undefined": {key: f"needs {_NEEDS[key]}" for key, value in metrics.items() if value is None}}


def _grouped(labels: Iterable[Outcome], key: Callable[[Outcome], Any]) -> dict[str, list[Outcome]]:
    groups: dict[Any, list[Outcome]] = {}
    for label in labels:
        groups.setdefault(key(label), []).append(label)
    return {str(name): groups[name] for name in sorted(groups)}


def _occlusion(label: Outcome) -> str:
    if label.visible_fraction is None:
        return "not labelled"
    return next(name for low, name in VISIBLE_BINS if label.visible_fraction >= low)


def _location(labels: Sequence[Outcome]) -> Metrics:
    means = {key: _mean(getattr(label, key) for label in labels) for key in ("found", "box_iou", "mask_iou")}
    return {
        "parts": len(labels),
        **means,
        "best_box_iou": _mean(label.best_box_iou for label in labels),
        "confidence": _mean(label.confidence for label in labels),
    }


def localization_metrics(images: Sequence[ImageOutcome]) -> Metrics:
    labels = [label for image in images for label in image.labels]
    by_angle = _grouped(labels, lambda label: round(label.angle / ANGLE_BIN) * ANGLE_BIN % 180)
    return {
        **_explained({**_location(labels), "spurious": _ratio(sum(len(i.spurious) for i in images), len(labels))}),
        "by_angle": {name: _location(group) for name, group in by_angle.items()},
        "by_occlusion": {name: _location(group) for name, group in _grouped(labels, _occlusion).items()},
    }


def ranking_scores(labels: Sequence[Outcome], defective: bool) -> np.ndarray:
    """Sorted anomaly scores of one kind of part. A missed part ranks on the wrong side of all others."""
    missed = -np.inf if defective else np.inf
    own = [label.anomaly_score for label in labels if label.defective == defective]
    return np.sort([missed if score is None else score for score in own])


def _recall(labels: Sequence[Outcome]) -> Metrics:
    return {"parts": len(labels), "recall": _mean(label.verdict == "defective" for label in labels)}


def _passing(counted: Sequence[Outcome], uncounted: Sequence[Outcome]) -> Metrics:
    """An escape is any defective part that passes, whether its defect shows or not: the customer gets it either way."""
    good = [label for label in counted if not label.defective]
    clear = (label for label in good if label.visible_fraction is None or label.visible_fraction >= CLEAR)
    return {
        "escape": _mean(label.verdict == "good" for label in (*counted, *uncounted) if label.defective),
        "clear_passed": _mean(label.verdict == "good" for label in clear),
        "good_passed": _mean(label.verdict == "good" for label in good),
    }


def _by_class(counted: Sequence[Outcome], uncounted: Sequence[Outcome], categories: Sequence[str]) -> Metrics:
    """Spurious parts are of no labelled class, so they count in none."""
    result = {}
    for index in sorted({label.category_id for label in (*counted, *uncounted)}):
        own, others = ([label for label in each if label.category_id == index] for each in (counted, uncounted))
        result[categories[index] if categories else str(index)] = {
            "parts": len(own),
            "found": _mean(label.found for label in own),
            "recall": _mean(label.verdict == "defective" for label in own if label.defective),
            "false_reject": _mean(label.verdict == "defective" for label in own if not label.defective),
            **_passing(own, others),
        }
    return result


def _type_confusion(labels: Sequence[Outcome], categories: Sequence[str]) -> dict[str, dict[str, int]]:
    """The found parts, by their labels' type and then by the model's."""
    pairs = Counter(
        (categories[label.category_id], label.found_as) for label in labels if label.found_as and categories
    )
    given = sorted({name for _, name in pairs})
    return {truth: {name: pairs[truth, name] for name in given} for truth in sorted({name for name, _ in pairs})}


def anomaly_metrics(images: Sequence[ImageOutcome], categories: Sequence[str] = ()) -> Metrics:
    """``precision`` is taken at equal counts of good and defective parts, as in the paper."""
    labels = [label for image in images for label in image.labels]
    uncounted = [label for image in images for label in image.uncounted]
    good, bad = ([label for label in labels if label.defective == kind] for kind in (False, True))
    rows = {
        "good": Counter(label.verdict for label in good),
        "defective": Counter(label.verdict for label in bad),
        "spurious": Counter(verdict for image in images for verdict in image.spurious),
    }
    recall = _recall(bad)["recall"]
    false_reject = _ratio(rows["good"]["defective"] + rows["spurious"]["defective"], len(good))
    precision = None if recall is None or false_reject is None else _ratio(recall, recall + false_reject)
    low, high = ranking_scores(labels, False), ranking_scores(labels, True)
    wins = (np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")).sum() / 2
    headline = {
        "good": len(good),
        "defective": len(bad),
        "recall": recall,
        "false_reject": false_reject,
        "precision": precision,
        "f1": None if precision is None else _ratio(2 * precision * recall, precision + recall) or 0.0,
        **_passing(labels, uncounted),
        "phantom_good": _ratio(rows["spurious"]["good"], len(labels)),
        "auroc": _ratio(wins, len(good) * len(bad)),
    }
    by_defect = _grouped(bad, lambda label: str(label.defect or "unnamed"))
    return {
        **_explained(headline),
        "confusion": {truth: {key: row[key] for key in (*VERDICTS, "missed")} for truth, row in rows.items()},
        "by_class": _by_class(labels, uncounted, categories),
        "type_confusion": _type_confusion(labels, categories),
        "recall_by_defect": {name: _recall(group) for name, group in by_defect.items()},
        "recall_by_occlusion": {name: _recall(group) for name, group in _grouped(bad, _occlusion).items()},
    }


def all_metrics(images: Sequence[ImageOutcome], categories: Sequence[str] = ()) -> Metrics:
    """The content of metrics.json."""
    location, anomaly = localization_metrics(images), anomaly_metrics(images, categories)
    return {**location, **anomaly, "undefined": {**location["undefined"], **anomaly["undefined"]}}


def format_metric(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
