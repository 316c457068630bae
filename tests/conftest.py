"""Generated parts with known masks, and the sample that ships."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

import occlusion_anomaly
from occlusion_anomaly.cli import main
from occlusion_anomaly.config import config_file, load_config
from occlusion_anomaly.data.datasets.load import load_dataset
from occlusion_anomaly.data.extraction.harvest import Harvester
from occlusion_anomaly.data.extraction.objects import find_objects
from occlusion_anomaly.data.extraction.outlines import outline_candidates, surroundings
from occlusion_anomaly.data.extraction.segmenter import Prompt, Segmenter
from occlusion_anomaly.postprocessing.config import DEFAULTS
from occlusion_anomaly.structures.boxes import OrientedBox

SAMPLE = Path(occlusion_anomaly.__file__).parent / "sample"
MODEL, PILES = SAMPLE / "model", sorted((SAMPLE / "piles/images").iterdir())
ROOT = Path(__file__).parents[1]
INSTANT = config_file("quick_schedules/mask_rcnn_R_18_FPN_instant.yaml")
OFFLINE = ["MODEL.WEIGHTS", "", "OCCLUSION_ANOMALY.HEAD.WEIGHTS", "", "MODEL.DEVICE", "cpu"]
OFFLINE += ["OCCLUSION_ANOMALY.SCENES.SEGMENTER", ""]
BY_COLOUR = Harvester(None, max_cutouts=120)


def key_mask(angle=0.0, centre=(80, 80), size=(160, 160), broken=False):
    """A key: a ring with a hole, a shaft and two thin teeth. It is 100 px long and points along +x at angle 0."""
    mask = np.zeros((400, 400), np.uint8)
    cv2.circle(mask, (165, 200), 15, 255, -1)
    cv2.circle(mask, (165, 200), 7, 0, -1)
    mask[196:205, 178 : 215 if broken else 250] = 255
    if not broken:
        mask[205:216, 236:239] = mask[205:216, 244:247] = 255
    matrix = cv2.getRotationMatrix2D((200, 200), angle, 1)
    matrix[:, 2] += np.subtract(centre, 200)
    return cv2.warpAffine(mask, matrix, size) > 127


def photo(mask, colour=(40, 150, 210), floor=(90, 90, 90), seed=0):
    noise = np.random.default_rng(seed).normal(0, 2, (*mask.shape, 3))
    return np.clip(np.where(mask[..., None], colour, floor) + noise, 0, 255).astype(np.uint8)


def rle(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def write_photos(folder, count=8):
    folder.mkdir(parents=True)
    for index in range(count):
        cv2.imwrite(str(folder / f"{index}.png"), photo(key_mask(47 * index), seed=index))
    return folder


@pytest.fixture(autouse=True)
def _seed():
    np.random.seed(0)


@pytest.fixture(scope="session")
def good_keys(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data") / "keys" / "good")


@pytest.fixture(scope="session")
def coco_file(tmp_path_factory):
    """Five images, in two classes, with RLE and polygons, a defective part, a crowd and an empty image."""
    folder = tmp_path_factory.mktemp("coco")
    images, labels = [], []
    for index in range(5):
        key = key_mask(30 * index, broken=index == 1) & (index < 4)
        image = photo(key, seed=index)
        if index < 4:
            image[10:30, 10:40] = (200, 60, 60)
            about = {"image_id": index + 1, "iscrowd": 0}
            box = list(cv2.boundingRect(key.astype(np.uint8)))
            own = {"segmentation": rle(key), "bbox": box, "area": int(key.sum()), "defective": index == 1}
            labels.append({**about, "category_id": 3, **own})
            block = {"segmentation": [[10, 10, 25, 10, 40, 10, 40, 30, 10, 30]], "bbox": [10, 10, 30, 20], "area": 600}
            labels.append({**about, "category_id": 7, **block, "iscrowd": int(index == 3)})
        cv2.imwrite(str(folder / f"{index}.png"), image)
        images.append({"id": index + 1, "file_name": f"{index}.png", "width": 160, "height": 160})
    coco = {
        "images": images,
        "annotations": [{"id": number, **label} for number, label in enumerate(labels, 1)],
        "categories": [{"id": 3, "name": "key"}, {"id": 7, "name": "block"}],
    }
    (folder / "labels.json").write_text(json.dumps(coco))
    return folder / "labels.json"


@pytest.fixture
def instant_cfg(coco_file):
    from occlusion_anomaly.data.datasets.catalog import register_config_datasets

    cfg = load_config(INSTANT, OFFLINE)
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = (str(coco_file),)
    register_config_datasets(cfg)
    return cfg


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def cli(*arguments):
    return main([str(each) for each in arguments])


@pytest.fixture(scope="session")
def pile():
    return cv2.imread(str(PILES[0]))


@pytest.fixture(scope="session")
def inspector():
    return occlusion_anomaly.Inspector(MODEL)


def config(**rule):
    return DEFAULTS.with_rule(**rule)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert cli("demo", "--out", out) == 0
    return out


def find_part(image, segmenter=None):
    """The mask of the largest object that lies wholly in an image."""
    found = max((each for each in find_objects(image, None) if not each.is_cut), key=lambda each: each.area)
    box = OrientedBox.of_mask(found.mask)
    pixels = surroundings(image, box)
    extent = segmenter and next(segmenter([Prompt(pixels, box)]))
    return outline_candidates(pixels, found.mask, extent)[0].within((0, 0, *image.shape[1::-1]))


def load_by_colour(path, split="train"):
    return load_dataset(path, BY_COLOUR, split)


@pytest.fixture(scope="session")
def segmenter():
    """SAM itself, which the first run downloads."""
    return Segmenter()


@pytest.fixture(scope="session", autouse=True)
def _few_check_scenes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("occlusion_anomaly.engine.fit.finishing.CHECK_SCENES", 4)
        yield


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium")):
        (pytest.fail if os.getenv("CI") else pytest.skip)("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """It fails the test if a script does, or if it asks another machine for anything."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on(
        "request", lambda each: each.url.startswith(("file:", "data:", "http://127.0.0.1")) or faults.append(each.url)
    )
    yield page
    page.close()
    assert not faults
