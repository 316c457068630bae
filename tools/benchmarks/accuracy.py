"""Fit and score every part set in a folder, through the commands that users call."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from occlusion_anomaly.errors import FileError
from occlusion_anomaly.evaluation.evaluate import HEADLINE
from occlusion_anomaly.evaluation.metrics import format_metric
from occlusion_anomaly.io.files import read_json

COMMAND = (sys.executable, "-m", "occlusion_anomaly")
_MEASURE = """import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(status not in (0, 1 << 8))"""  # 1: some images could not be judged, and count as missed


def find_sets(data: Path, names: Sequence[str] = ()) -> list[Path]:
    """A set is a folder with ``good/`` and ``piles/labels.json``. ``data`` may be one itself."""
    sets = [path for path in (data, *sorted(data.glob("*"))) if (path / "good").is_dir()]
    sets = [path for path in sets if (path / "piles/labels.json").is_file() and (not names or path.name in names)]
    if not sets or len(sets) < len(set(names)):
        raise FileError(data, f"it lacks a set with good/ and piles/labels.json {' '.join(names)}".strip())
    return sets


def run_measured(*arguments: object) -> tuple[float, float]:
    """Run a command in a process of its own. Returns its seconds and its peak memory in GB."""
    start = time.monotonic()
    # A child's peak counts its parent's, so a small process stands between them.
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *COMMAND, *map(str, arguments)], stdout=subprocess.PIPE
    )
    if done.returncode:
        raise ChildProcessError(f"`{' '.join(map(str, arguments))}` failed")
    return time.monotonic() - start, int(done.stdout.split()[-1]) / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def benchmark(sets: Sequence[Path], out: Path, fit_options: Sequence[str] = ()) -> str:
    """A Markdown table. ``fit`` is given the set's ``good_piles/`` if it has them."""
    rows = []
    for folder in sets:
        name = folder.resolve().name
        model = out / name / "model"
        piles = ["--piles", folder / "good_piles"] if (folder / "good_piles").is_dir() else []
        seconds, memory = run_measured("fit", folder / "good", "--out", model, "--overwrite", *piles, *fit_options)
        for split in ("piles", "singles"):
            if (folder / split / "labels.json").is_file():
                run_measured(
                    "evaluate", model, folder / split / "labels.json", "--out", out / name / split, "--no-progress"
                )
                metrics = read_json(out / name / split / "metrics.json")
                cost = [f"{seconds / 60:.1f}", f"{memory:.1f}"] if split == "piles" else ["", ""]
                rows.append([name, split, *(format_metric(metrics[key]) for key in HEADLINE), *cost])
    return tabulate(rows, ["set", "images", *HEADLINE, "fit min", "fit GB"], "github", disable_numparse=True)
