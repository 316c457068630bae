"""No verdict and no file of the user's is lost, however a run ends."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import MODEL, PILES, cli, results_in

from occlusion_anomaly.inference.inspector import Inspector
from occlusion_anomaly.io.images import read_image
from occlusion_anomaly.io.output_folder import new_run

KILLED = """
import os, occlusion_anomaly.inference.run as run
def to_report(report, result, original=run.to_report):
    original(report, result)
    if report.images == 2:
        os._exit(9)
run.to_report = to_report
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
CLOSED_PIPE = "import os; read, write = os.pipe(); os.close(read); os.dup2(write, 1)"


def rows_in(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("mishap", "message"),
    [(KILLED, ""), (FULL_DISK, "results.json: it cannot be written"), (CLOSED_PIPE, "standard output: it cannot")],
    ids=["killed", "full disk", "closed pipe"],
)
def test_a_run_that_is_cut_off_keeps_its_verdicts_and_the_earlier_ones_and_says_so(demo, tmp_path, mishap, message):
    out = shutil.copytree(demo, tmp_path / "out")
    program = f"{mishap}\nimport sys, occlusion_anomaly.cli as cli; sys.exit(cli.main())"
    command = [sys.executable, "-B", "-c", program, "inspect", MODEL, PILES[0].parent, "--out", out, "--jsonl"]
    done = subprocess.run([*command, "--no-draw"], capture_output=True, text=True)
    assert done.returncode not in (0, 1)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    results, (*rows, last) = results_in(out), rows_in(out)
    count = len(results["images"])
    assert 0 < count < len(PILES)
    for image, whole in zip(results["images"], results_in(demo)["images"], strict=False):
        assert image["parts"] == whole["parts"]
    assert rows == rows_in(demo)[: sum(len(image["parts"]) for image in results["images"])]
    assert (results["finished"], last["error"]) == (False, "the run has not finished")
    assert "has not finished" in (out / "report.html").read_text()
    assert not (out / "metrics.json").exists()
    assert results_in(next((out / "earlier").iterdir())) == results_in(demo)
    assert cli("inspect", MODEL, PILES[0], "--out", out) == 0
    assert sorted(len(results_in(each)["images"]) for each in (out / "earlier").iterdir()) == [count, len(PILES)]


def test_an_image_that_needs_too_much_memory_costs_only_itself(tmp_path, monkeypatch):
    original, second = type(Inspector(MODEL).predictor).__call__, read_image(PILES[1])

    def call(self, image, *arguments, **more):
        if np.array_equal(image, second):
            raise MemoryError
        return original(self, image, *arguments, **more)

    monkeypatch.setattr("occlusion_anomaly.postprocessing.predictor.Predictor.__call__", call)
    assert cli("inspect", MODEL, *PILES[:3], "--out", tmp_path) == 1
    assert ["memory" in image.get("error", "") for image in results_in(tmp_path)["images"]] == [False, True, False]


def test_a_second_run_replaces_the_whole_first_one_unless_it_was_changed(demo, tmp_path):
    out = shutil.copytree(demo, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert cli("inspect", MODEL, PILES[3], "--out", out) == 0
    names = sorted(path.name for path in out.rglob("[!.]*") if path.is_file())
    assert names == [f"00000_{PILES[3].name}", "notes.txt", "report.html", "results.csv", "results.json"]
    assert (results_in(out)["finished"], all(row["verdict"] for row in rows_in(out))) == (True, True)
    with (out / "results.csv").open("a") as file:
        file.write("my,own,remark\n")
    assert cli("inspect", MODEL, PILES[3], "--out", out) == 0
    assert next(out.glob("earlier/*/results.csv")).read_bytes().endswith(b"my,own,remark\n")


@pytest.mark.parametrize("name", ["results.csv", "report.html", "drawn/sketch.jpg"])
def test_files_that_are_not_ours_are_never_overwritten(tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert cli("inspect", MODEL, PILES[0], "--out", tmp_path) == 2
    assert (name.split("/")[0] in capsys.readouterr().err, (tmp_path / name).read_text()) == (True, "mine")


def test_a_sheet_that_is_held_open_stops_the_run_before_anything_changes(demo, tmp_path, monkeypatch, capsys):
    def rename(path, target, original=Path.rename):
        if path.name == "results.csv":
            raise PermissionError(13, "Permission denied")
        return original(path, target)

    out = shutil.copytree(demo, tmp_path / "out")
    monkeypatch.setattr(Path, "rename", rename)
    assert cli("inspect", MODEL, PILES[0], "--out", out) == 2
    assert "results.csv: it cannot be replaced" in capsys.readouterr().err
    assert (results_in(out), rows_in(out)) == (results_in(demo), rows_in(demo))


def test_two_runs_do_not_share_a_folder(tmp_path, capsys):
    with new_run(tmp_path):
        assert cli("inspect", MODEL, PILES[0], "--out", tmp_path) == 2
    assert "another run" in capsys.readouterr().err


def test_earlier_drawings_are_never_judged(demo, tmp_path, capsys):
    shutil.copytree(demo, tmp_path / "in/yesterday")
    shutil.copy(min(demo.glob("drawn/*")), tmp_path / "in/copied.jpg")
    shutil.copy(PILES[0], tmp_path / "in/photo.jpg")
    assert cli("inspect", MODEL, tmp_path / "in", "--out", tmp_path / "out", "--jsonl") == 1
    first, *others = map(json.loads, capsys.readouterr().out.splitlines())
    assert ("drawing" in first["error"], {line["file_name"] for line in others}) == (True, {"photo.jpg"})
