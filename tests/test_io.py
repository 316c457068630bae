import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from occlusion_anomaly import InputError
from occlusion_anomaly.data.datasets import _coco_forks
from occlusion_anomaly.io.images import as_bgr, read_image
from occlusion_anomaly.io.labels import decode_mask, load_labels
from occlusion_anomaly.io.model_folder import MANIFEST, new_model_folder
from occlusion_anomaly.io.results import results_writer
from occlusion_anomaly.io.sources import list_sources

BGR = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
SAVED_AS = {
    "plain.bmp": BGR,
    "16 bit.png": BGR * np.uint16(257),
    "12 bit.tif": np.rint(BGR / 255 * 4095).astype(np.uint16),
    "float.tif": BGR / np.float32(255),
    "opaque ü.png": np.dstack([BGR, np.full((20, 30), 255, np.uint8)]),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_of_saving_gives_the_same_pixels(tmp_path, name):
    (tmp_path / name).write_bytes(cv2.imencode(name[-4:], SAVED_AS[name])[1])
    assert np.array_equal(read_image(tmp_path / name), BGR)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
@pytest.mark.parametrize(("tag", "stored"), [(3, lambda a: a[::-1, ::-1]), (6, np.rot90), (2, np.fliplr)])
def test_exif_orientation(tmp_path, suffix, tag, stored):
    image = cv2.resize(BGR[:2, :3], (48, 32), interpolation=cv2.INTER_NEAREST)
    exif = Image.Exif()
    exif[0x0112] = tag
    Image.fromarray(stored(image[..., ::-1])).save(tmp_path / f"a{suffix}", exif=exif, lossless=True, subsampling=0)
    assert np.abs(read_image(tmp_path / f"a{suffix}").astype(int) - image).max() < 8


def test_transparency_hides_what_is_under_it(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([BGR, np.zeros((20, 30), np.uint8)]))
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp"])
def test_a_file_cut_short_is_an_error_that_names_it(tmp_path, suffix):
    data, path = cv2.imencode(suffix, BGR)[1].tobytes(), tmp_path / f"short{suffix}"
    for length in (0, *np.random.randint(1, len(data) - 30, 15)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="short"):
            read_image(path)


def test_limits(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    Image.new("L", (8, 8)).save(tmp_path / "pages.tif", save_all=True, append_images=[Image.new("L", (8, 8))])
    for name, cause in (("huge.png", "over the limit"), ("pages.tif", "several pages"), ("absent.png", "No such")):
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)
    for array in (np.zeros((3, 20, 30), np.uint8), np.zeros((0, 4)), np.full((4, 4), np.nan), np.full((4, 4), -1)):
        with pytest.raises(InputError):
            as_bgr(array)


def edited(coco_file, tmp_path, edit):
    shutil.copytree(coco_file.parent, tmp_path / "images")
    coco = json.loads(coco_file.read_text())
    edit(coco)
    (tmp_path / "labels.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    return tmp_path / "labels.json"


HARMLESS = {
    "unused category 0": lambda c: c["categories"].insert(0, {"id": 0, "name": "all"}),
    "ids as text": lambda c: c["annotations"][0].update(image_id="1", category_id="3"),
    "no box, area or iscrowd": lambda c: [c["annotations"][1].pop(key) for key in ("bbox", "area", "iscrowd")],
    "flat polygon": lambda c: c["annotations"][1].update(segmentation=c["annotations"][1]["segmentation"][0]),
    "windows path": lambda c: c["images"][0].update(file_name="C:\\photos\\0.png"),
    "cvat attribute": lambda c: c["annotations"][2].update(
        attributes={"defective": c["annotations"][2].pop("defective")}
    ),
}


@pytest.mark.parametrize("form", HARMLESS)
def test_labels_as_tools_save_them_read_the_same(coco_file, tmp_path, form):
    clean, other = load_labels(coco_file), load_labels(edited(coco_file, tmp_path, HARMLESS[form]))
    assert other.categories == ["key", "block"]
    assert [record["annotations"] for record in other.records] == [record["annotations"] for record in clean.records]


BROKEN = {
    "boxes alone": lambda c: c["annotations"][0].update(segmentation=[]),
    "two images have the id": lambda c: c["images"][1].update(id=1),
    "not listed": lambda c: c["annotations"][0].update(image_id=99),
    "lacks": lambda c: c["annotations"][0].update(category_id=99),
    "gone.png": lambda c: c["images"][0].update(file_name="gone.png"),
    "mask of size": lambda c: c["images"][0].update(width=100),
    "true or false": lambda c: c["annotations"][0].update(defective="no"),
    "not a COCO file": lambda c: c.pop("images"),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_broken_labels_name_the_file_and_the_cause(coco_file, tmp_path, cause):
    with pytest.raises(InputError, match=f"labels.json: .*{cause}"):
        load_labels(edited(coco_file, tmp_path, BROKEN[cause]))


def test_uncompressed_rle():
    assert decode_mask({"size": [2, 3], "counts": [1, 2, 3]}, 3, 2).tolist() == [[0, 1, 0], [1, 0, 0]]


def test_cocos_fork_subset(coco_file, tmp_path):
    coco = json.loads(coco_file.read_text().replace('"key"', '"fork"'))
    shutil.copytree(coco_file.parent, tmp_path / "val2017")
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/instances_val2017.json").write_text(json.dumps(coco))
    for others, classes in ((False, [0]), (True, [0, 1])):
        records = _coco_forks(tmp_path, "val", others)
        assert [[each["category_id"] for each in record["annotations"]] for record in records] == [classes] * 4


def test_a_model_folder_appears_whole_or_not_at_all(tmp_path):
    def write(text, overwrite=False, fail=False):
        with new_model_folder(tmp_path / "model", overwrite) as folder:
            (folder / MANIFEST).write_text(text)
            if fail:
                raise KeyboardInterrupt

    write("first")
    with pytest.raises(InputError, match="already holds a model"):
        write("second")
    with pytest.raises(KeyboardInterrupt):
        write("second", overwrite=True, fail=True)
    assert (tmp_path / "model" / MANIFEST).read_text() == "first"
    write("third", overwrite=True)
    assert (tmp_path / "model" / MANIFEST).read_text() == "third"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    (tmp_path / "model/notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        write("fourth", overwrite=True)


def test_a_model_that_loses_the_race_for_its_folder_is_kept(tmp_path):
    def write():
        with new_model_folder(tmp_path / "model") as folder:
            (folder / MANIFEST).write_text("ours")
            (tmp_path / "model").mkdir()
            (tmp_path / "model" / MANIFEST).write_text("theirs")

    with pytest.raises(InputError, match="left here"):
        write()
    assert sorted(path.read_text() for path in tmp_path.glob(f"*/{MANIFEST}")) == ["ours", "theirs"]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    with results_writer(tmp_path) as write:
        write({"file_name": "=1+1,ü.jpg", "parts": []})
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["file_name"] for row in csv.DictReader(file)] == ["'=1+1,ü.jpg"]
    assert json.loads((tmp_path / "results.json").read_text())["images"][0]["file_name"] == "=1+1,ü.jpg"


def test_sources_get_distinct_names(tmp_path):
    for name in ("a/1.JPG", "a/sub/2.png", "a/notes.txt", "b/1.JPG"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    names = [source.name for source in list_sources([tmp_path / "a", tmp_path / "b", "2"])]
    assert names == [str(tmp_path / "a/1.JPG"), "sub/2.png", str(tmp_path / "b/1.JPG"), "camera2"]
