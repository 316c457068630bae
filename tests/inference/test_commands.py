"""`demo`, `inspect` and `evaluate`, and the report that they write."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import cv2
import pytest
from conftest import MODEL, PILES, SAMPLE, cli, results_in

from occlusion_anomaly.inference.inspector import Inspector


def test_the_shipped_models_verdicts(demo):
    metrics = json.loads((demo / "metrics.json").read_text())
    assert metrics["found"] >= 0.93
    assert metrics["recall"] >= 0.75
    assert metrics["false_reject"] <= 0.1
    assert metrics["clear_passed"] >= 0.85
    assert metrics["escape"] <= 0.04
    assert len(list((demo / "drawn").iterdir())) == 12


def test_the_sample_stays_small():
    def megabytes(*names):
        return sum(path.stat().st_size for name in names for path in (SAMPLE / name).rglob("*")) / 1e6

    assert megabytes("model") <= 15
    assert megabytes("good", "piles") <= 3


def test_unreadable_images_are_reported_and_the_rest_judged(tmp_path, capsys):
    for name in ("a/=<b>ü.JPG", "b/=<b>ü.JPG"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(PILES[0], tmp_path / "in" / name)
    (tmp_path / "in/=cut.jpg").write_bytes(PILES[0].read_bytes()[:20_000])
    cv2.imwrite(str(tmp_path / "in/night.png"), cv2.imread(str(PILES[0])) * 0)
    out = tmp_path / "in/out"
    for _ in range(2):  # the second run must not judge the first one's drawings
        assert cli("inspect", MODEL, tmp_path / "in", "--out", out, "--coco", "--jsonl") == 1
        lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    cut, first, second, night = results_in(out)["images"]
    assert (cut["parts"], night["parts"], "truncated" in cut["error"], "darker" in night["error"]) == (
        [],
        [],
        True,
        True,
    )
    assert first["parts"] == second["parts"] != []
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["file_name"], len(rows)) == ("'=cut.jpg", 2 + 2 * len(first["parts"]))
    assert [line.get("verdict", "") for line in lines] == [row["verdict"] for row in rows]
    assert "a/=&lt;b&gt;ü.JPG" in (page := (out / "report.html").read_text())
    assert "=<b>" not in page
    assert len(json.loads((out / "results_coco.json").read_text())["images"]) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_it_judged(tmp_path, monkeypatch, number):
    def inspect(self, name, image, original=Inspector.judge):
        if name == PILES[4].name:
            signal.raise_signal(number)
        return original(self, name, image)

    monkeypatch.setattr(Inspector, "judge", inspect)
    # One at a time, so that the count is exact. test_video.py interrupts images that are judged side by side.
    monkeypatch.setattr("occlusion_anomaly.inference.inspector.prefetch", lambda work, items, _: map(work, items))
    assert cli("inspect", MODEL, PILES[0].parent, "--out", tmp_path) == 130
    assert [image["file_name"] for image in results_in(tmp_path)["images"]] == [path.name for path in PILES[:5]]
    assert "in 5 images" in (page := (tmp_path / "report.html").read_text())
    assert ("has not finished" in page, results_in(tmp_path)["finished"]) == (True, False)


def test_two_processes_under_torchrun_write_what_one_does(demo, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["--nproc-per-node", "2", "-m", "occlusion_anomaly", "demo", "--out", tmp_path]
    subprocess.run([*launcher, *command], check=True, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, timeout=120)
    assert (tmp_path / "metrics.json").read_text() == (demo / "metrics.json").read_text()
    assert [each["file_name"] for each in results_in(tmp_path)["images"]] == [path.name for path in PILES]


def test_evaluate_matches_boxes_and_goes_on_past_an_odd_photo(demo, tmp_path):
    folder = shutil.copytree(SAMPLE / "piles", tmp_path / "piles")
    coco = json.loads((folder / "labels.json").read_text())
    coco["annotations"] = [each | {"segmentation": []} for each in coco["annotations"]]
    coco["images"][0]["width"] = 100
    (folder / "labels.json").write_text(json.dumps(coco))
    assert cli("evaluate", MODEL, folder, "--out", tmp_path / "out") == 1
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (list(metrics["not_scored"]), metrics["mask_iou"]) == ([coco["images"][0]["file_name"]], None)
    assert metrics["found"] > 0.85
    assert len(results_in(tmp_path / "out")["images"]) == 11
