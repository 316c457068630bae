import json
import os
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from conftest import MODEL, results_in

from occlusion_anomaly.io.images import encode_jpeg
from occlusion_anomaly.visualization.pictures import contact_sheet
from occlusion_anomaly.visualization.report import MAX_PARTS, Report


def test_a_report_of_10000_parts_stays_small_and_starts_with_the_worst(inspector, tmp_path):
    report = Report(MODEL, inspector.manifest)
    for index in range(10_000):
        about = {"file_name": f"{index}.jpg", "part": 1, "category": "<i>", "visible_fraction": 1, "reason": "shape"}
        report.add_part({**about, "verdict": "defective", "anomaly_score": 5 + index * 7 % 10_000 / 1000}, b"x" * 9000)
    report.write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    scores = [float(score) for score in re.findall(r"<br>score ([\d.]+)", page)]
    assert (len(scores), scores[0], scores) == (MAX_PARTS, 15, sorted(scores, reverse=True))
    assert len(page) < 5e6
    assert "<i>" not in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_shows_its_pictures_and_filters_in_a_browser(demo, tmp_path):
    probe = """<script>onload = () => {
      const shown = () => [...document.querySelectorAll("section.defective")].filter(card => card.offsetParent).length;
      const choose = value => { menus[0].value = value; menus[0].dispatchEvent(new Event("change")); return shown() };
      const broken = [...document.images].filter(image => !image.naturalWidth).length;
      document.title = JSON.stringify([broken, shown(), choose("hidden"), choose("defective")]);
    }</script>"""
    (tmp_path / "sent on.html").write_text((demo / "report.html").read_text() + probe)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.check_output(["chromium", *flags, (tmp_path / "sent on.html").as_uri()], text=True, timeout=120)
    count = sum(part["verdict"] == "defective" for image in results_in(demo)["images"] for part in image["parts"])
    assert json.loads(re.search("<title>(.*?)</title>", dom)[1]) == [0, count, 0, count]


def test_a_contact_sheet_of_very_large_cut_outs_can_be_saved():
    sheet = contact_sheet([np.zeros((900, 1600, 4), np.uint8)] * 80, ["a.jpg"] * 80)
    assert cv2.imdecode(np.frombuffer(encode_jpeg(sheet), np.uint8), 1).shape == sheet.shape
