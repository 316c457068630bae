import csv
import json
import re
import shutil
from collections import Counter

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, cli, results_in

from occlusion_anomaly.io.images import encode_jpeg
from occlusion_anomaly.structures.regions import Region
from occlusion_anomaly.visualization.overlay import draw_regions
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


def parts_in(folder):
    return [image["parts"] for image in results_in(folder)["images"]]


def test_a_filter_changes_totals_headings_cards_and_histogram_alike_and_survives_back(demo, page, tmp_path):
    sent = shutil.copy(demo / "report.html", tmp_path / "sent on.html")
    page.goto(sent.as_uri())
    images = parts_in(demo)
    for verdict, reason in (("hidden", "all"), ("all", "missing material")):
        page.get_by_label("Verdict").select_option(label=verdict)
        page.get_by_label("Reason").select_option(label=reason)
        counts = [sum(verdict == part["verdict"] or reason == part["reason"] for part in parts) for parts in images]
        for _ in range(2):
            assert page.get_by_label("Reason").evaluate("menu => menu.selectedOptions[0].text").strip() == reason
            assert page.locator(".part:visible").count() == sum(counts) > 0
            assert page.inner_text("[data-total=parts]") == str(sum(counts))
            assert page.inner_text("#histogram p").startswith(f"{sum(counts)} parts")
            headings = page.locator("h2:visible").all_inner_texts()
            assert f"Images ({np.count_nonzero(counts)})" in headings
            assert f"{'Hidden' if verdict == 'hidden' else 'Defective'} parts ({sum(counts)})" in headings
            assert not any("not found" in each for each in headings)
            page.goto("about:blank")
            page.go_back()


def test_no_filter_hides_an_image_that_could_not_be_judged(page, tmp_path):
    (tmp_path / "<img src=x>.jpg").write_bytes(b"no image")
    assert cli("inspect", MODEL, PILES[0], tmp_path / "<img src=x>.jpg", "--out", tmp_path / "out") == 1
    page.goto((tmp_path / "out/report.html").as_uri())
    page.get_by_label("Verdict").select_option("defective")
    assert page.locator(".image:visible h4").all_inner_texts()[0] == "<img src=x>.jpg"


@pytest.mark.parametrize("name", ["report", "fit"])
def test_a_page_fits_a_phone_and_its_chart_can_be_read(demo, page, name):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((demo / "report.html" if name == "report" else MODEL / "fit.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".chart .ticks span").first.bounding_box()["height"] >= 12
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")


def test_a_card_opens_its_image_with_that_part_marked(demo, page):
    page.goto((demo / "report.html").as_uri())
    card = page.locator(".part.defective").nth(2)
    name, number = re.match(r"(\S+), part (\d+)", card.locator("p").inner_text()).groups()
    card.click()
    (image,) = (each for each in results_in(demo)["images"] if each["file_name"] == name)
    box = page.locator("dialog .chosen").evaluate("path => (b => [b.x, b.y, b.width, b.height])(path.getBBox())")
    assert box == pytest.approx(image["parts"][int(number) - 1]["bbox"], abs=3)
    assert page.inner_text("#about").startswith(f"{name} · part {number}")


def test_evaluate_lists_every_mistake(demo):
    confusion = json.loads((demo / "metrics.json").read_text())["confusion"]
    with (demo / "mistakes.csv").open(encoding="utf-8-sig") as file:
        kinds = Counter(row["mistake"] for row in csv.DictReader(file))
    assert kinds["not rejected"] == confusion["defective"]["hidden"] + confusion["defective"]["unsure"] > 0
    assert kinds["missed"] == confusion["good"]["missed"] + confusion["defective"]["missed"]
    assert kinds["false reject"] == confusion["good"]["defective"]


def test_labels_hide_neither_small_parts_nor_each_other(monkeypatch):
    def drawn(side, step):
        regions = [Region(20 + step * (i % 8), 20 + step * (i // 8), np.ones((side, side), bool)) for i in range(64)]
        image = np.zeros((400, 400, 3), np.uint8)
        labels = [f"{number} hidden" for number in range(64)]
        picture = draw_regions(image, regions, ["hidden"] * 64, labels)
        return picture, regions

    picture, grains = drawn(16, 30)
    assert not any(picture[each.y + 3 : each.y + 13, each.x + 3 : each.x + 13].any() for each in grains)
    places = []
    monkeypatch.setattr(cv2, "putText", lambda _, text, place, *others: places.append(place))
    drawn(120, 0)  # all in one place, which has room for a few labels
    assert 1 <= len(places) == len(set(places)) <= 14


def test_a_contact_sheet_of_very_large_cut_outs_can_be_saved():
    sheet = contact_sheet([np.zeros((900, 1600, 4), np.uint8)] * 80, ["a.jpg"] * 80)
    assert cv2.imdecode(np.frombuffer(encode_jpeg(sheet), np.uint8), 1).shape == sheet.shape
