"""The pages' two charts, as SVG. Importing Matplotlib would double the start-up time of `inspect`."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from ..structures.parts import VERDICTS
from .pages import CSS_COLOURS

WIDTH, HEIGHT, MARGIN = 720, 180, 34
BIN = 0.25  # of anomaly score
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")


def _svg(shapes: Sequence[str], low: float, high: float, x_title: str, y_title: str) -> str:
    ticks = zip(np.linspace(0, WIDTH, 7), np.linspace(low, high, 7), strict=True)
    labels = "".join(f'<text x="{x:.0f}" y="{HEIGHT + 15}" text-anchor="middle">{at:.4g}</text>' for x, at in ticks)
    return (
        f'<svg role="img" viewBox="-{MARGIN} -20 {WIDTH + 2 * MARGIN} {HEIGHT + 20 + MARGIN}">{"".join(shapes)}'
        f'<path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="#555"/>{labels}<text y="-8">{y_title}</text>'
        f'<text x="{WIDTH / 2}" y="{HEIGHT + 31}" text-anchor="middle">{x_title}</text></svg>'
    )


def histogram(counts: Mapping[tuple[int, str], int], threshold: float) -> str:
    """``counts`` are by verdict and by the number of BINs that a score lies above the threshold, rounded up."""
    bins = [index for index, _ in counts]
    first, last = min(*bins, 0) - 1, max(*bins, 0) + 1
    last += (first - last) % 6  # round numbers for the ticks
    width, tallest = WIDTH / (last - first), max(sum(counts.get((i, v), 0) for v in VERDICTS) for i in bins)
    shapes, tops = [], dict.fromkeys(bins, float(HEIGHT))
    for (index, verdict), count in sorted(counts.items()):
        height = max(1.5, count / tallest * HEIGHT)
        tops[index] -= height
        place = f'x="{(index - 1 - first) * width:.1f}" y="{tops[index]:.1f}" width="{0.9 * width:.1f}"'
        bar = f'<rect {place} height="{height:.1f}" fill="{CSS_COLOURS[verdict]}">'
        shapes.append(f"{bar}<title>{count} {verdict}</title></rect>")
    shapes.append(f'<path d="M{-first * width:.1f} 0V{HEIGHT}" stroke="black" stroke-dasharray="4"/>')
    shapes.append(f'<text x="{-first * width + 5:.1f}" y="12">threshold {threshold:.2f}</text>')
    low, high = (round(threshold + index * BIN, 1) for index in (first, last))
    return _svg(shapes, low, high, "anomaly score", f"parts (the tallest bar is {tallest})")


def curves(steps: Sequence[int], series: Mapping[str, Sequence[float]]) -> str:
    """Each as a share of its own largest value."""
    shapes, end = [], max(1, steps[-1])
    for index, (name, values) in enumerate(series.items()):
        colour, largest = LINE_COLOURS[index % len(LINE_COLOURS)], max(*values, 1e-9)
        pairs = zip(steps, values, strict=True)
        points = " ".join(f"{step / end * WIDTH:.0f},{(1 - value / largest) * HEIGHT:.1f}" for step, value in pairs)
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        label = f"{escape(name)} {values[-1]:.3f}"
        shapes.append(f'<text x="{WIDTH}" y="{14 * index}" text-anchor="end" fill="{colour}">{label}</text>')
    return _svg(shapes, 0, end, "step", "loss, as a share of its peak")
