import base64
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import iou, key_mask, load_by_colour, photo, rle, write_photos
from pycocotools import mask as coco_mask

from occlusion_anomaly import InputError
from occlusion_anomaly.data.datasets.catalog import _coco_forks
from occlusion_anomaly.io.labels.coco_export import polygons
from occlusion_anomaly.io.labels.load import load_labels
from occlusion_anomaly.io.rle import decode_mask
from occlusion_anomaly.structures.boxes import OrientedBox
from occlusion_anomaly.structures.regions import Region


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
    "repeated annotation ids": lambda c: [label.update(id=0) for label in c["annotations"]],
    "an image listed twice": lambda c: c["images"].append(c["images"][0]),
    "no sizes": lambda c: [c["images"][0].pop(key) for key in ("width", "height")],
    "cvat's painted mask": lambda c: c["annotations"][0].update(iscrowd=1, attributes={"occluded": False}),
    "windows path": lambda c: c["images"][0].update(file_name="C:\\photos\\0.png"),
    "upper case": lambda c: c["images"][0].update(file_name="0.PNG"),
    "label studio's url": lambda c: c["images"][0].update(file_name="/data/upload/7/%30.png"),
    "cvat's none": lambda c: c["annotations"][1].update(attributes={"defect": "none"}),
    "cvat's undefined": lambda c: c["annotations"][1].update(attributes={"defect": "__undefined__"}),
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
    "neither a mask nor a box": lambda c: c["annotations"][0].update(segmentation=[], bbox=[]),
    "from 0 to 1": lambda c: c["annotations"][0].update(segmentation=[[0.1, 0.1, 0.5, 0.1, 0.3, 0.4]]),
    "outside the image": lambda c: c["annotations"][0].update(segmentation=[], bbox=[300, 10, 40, 40]),
    "for both a/0.png and b/0.png": lambda c: [
        c["images"][i].update(file_name=f"{n}/0.png") for i, n in enumerate("ab")
    ],
    "two images have the id": lambda c: c["images"][1].update(id=1),
    "not listed": lambda c: c["annotations"][0].update(image_id=99),
    "lacks": lambda c: c["annotations"][0].update(category_id=99),
    "gone.png": lambda c: c["images"][0].update(file_name="gone.png"),
    "0.png is 160x160, but its labels say 100x160": lambda c: c["images"][0].update(width=100),
    "mask of size": lambda c: c["annotations"][0]["segmentation"].update(size=[80, 320]),
    "do not add up": lambda c: c["annotations"][0]["segmentation"].update(counts="0oooo0"),
    "nan in place": lambda c: c["annotations"][0].update(visible_fraction=float("nan")),
    "(too long|its image x)": lambda c: c["images"][0].update(file_name="x" * 5000),
    "same id": lambda c: c["categories"].append({"id": 3, "name": "other"}),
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


@pytest.mark.parametrize("seed", range(30))
def test_masks_decode_as_pycocotools_does(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 50, 2)) < random.choice([0, 0.003, 0.5, 0.99, 1])
    assert np.array_equal(decode_mask(rle(mask), *mask.shape[::-1]), mask)


def test_damaged_rle_is_refused_or_read_as_pycocotools_does():
    good = rle(key_mask(30))
    for _ in range(300):
        counts = bytearray(good["counts"].encode())
        counts[np.random.randint(len(counts))] = np.random.randint(32, 127)
        damaged = {**good, "counts": counts.decode()}
        try:
            mask = decode_mask(damaged, 160, 160)
        except ValueError:
            continue
        assert np.array_equal(mask, coco_mask.decode(damaged))


@pytest.mark.parametrize("angle", [0, 20, 135])
def test_exported_polygons_keep_holes_and_teeth(angle):
    mask = key_mask(angle)
    assert iou(decode_mask(polygons(Region(0, 0, mask).tight()), 160, 160), mask) > 0.93


def summary(dataset):
    return [
        [(dataset.categories[each["category_id"]], each["area"], each["defective"]) for each in record["annotations"]]
        for record in dataset.records
    ]


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


def labelme(folder, *shapes, flags=None):
    cv2.imwrite(str(folder / "a.png"), np.zeros((100, 200), np.uint8))
    about = {"imagePath": "..\\photos\\a.png", "imageWidth": 200, "imageHeight": 100, "flags": flags}
    (folder / "a.json").write_text(json.dumps({"shapes": shapes, **about}), encoding="utf-16")
    return folder


def test_labelme(tmp_path):
    painted = base64.b64encode(cv2.imencode(".png", np.eye(5, dtype=np.uint8))[1]).decode()
    folder = labelme(
        tmp_path,
        {"label": "nut", "points": square(0, 0, 10), "group_id": 1, "flags": {"defective": True}},
        {"label": "nut", "points": square(20, 0, 5), "group_id": 1, "shape_type": "polygon"},
        {"label": "disc", "points": [[100, 50], [112, 66]], "shape_type": "circle"},
        {"label": "nut", "points": [[60, 60], [64, 64]], "shape_type": "mask", "mask": painted},
    )
    disc = pytest.approx(np.pi * 20**2, rel=0.01)
    assert summary(load_labels(folder)) == [[("nut", 125, True), ("disc", disc, False), ("nut", 5, False)]]


@pytest.mark.parametrize("kind", ["linestrip", "point"])
def test_labelme_shapes_that_are_no_outline_are_refused(tmp_path, kind):
    with pytest.raises(InputError, match=f"a.json: 'nut' is drawn as a {kind}"):
        load_labels(labelme(tmp_path, {"label": "nut", "points": [[1, 1], [9, 9]], "shape_type": kind}))


def yolo(folder, text):
    for name in ("images/train", "labels/train"):
        (folder / name).mkdir(parents=True)
    for name in ("a.1.png", "empty.png"):
        cv2.imwrite(str(folder / "images/train" / name), np.zeros((100, 200), np.uint8))
    (folder / "labels/train/a.1.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (folder / "data.yaml").write_text("names: [no, nut]")
    return folder


def test_yolo(tmp_path):
    folder = yolo(tmp_path, "1 0 0 0.1 0 0.1 0.1 0 0.1\n\n0\t.5 .5 1 .5 1 1 .5 1 \n")
    assert summary(load_labels(folder)) == [[("nut", 200, False), ("no", 5000, False)], []]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("0 .5 .5 .1", "a box or"), ("0 1 1 50 1 50 50", "shares"), ("7 0 0 1 0 1 1", "class"), ("0 0,5", "0,5")],
)
def test_broken_yolo_lines_are_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"a.1.txt: line 1: .*{cause}"):
        load_labels(yolo(tmp_path, line))


def test_a_folder_with_labels_is_never_taken_for_good_photos(coco_file):
    assert summary(load_by_colour(coco_file.parent)) == summary(load_labels(coco_file))


def test_mvtec_layout(tmp_path):
    write_photos(tmp_path / "key/train/good", 5)
    write_photos(tmp_path / "key/test/good", 1)
    (tmp_path / "key/test/split").mkdir()
    pieces = key_mask() & (abs(np.arange(160) - 80) > 5)
    cv2.imwrite(str(tmp_path / "key/test/split/0.png"), photo(pieces))
    assert len(load_by_colour(tmp_path / "key").records) == 5
    areas = [pytest.approx(mask.sum(), rel=0.05) for mask in (key_mask(), pieces)]
    assert summary(load_by_colour(tmp_path / "key", "test")) == [
        [("key", areas[0], False)],
        [("key", areas[1], True)],
    ]
    with pytest.raises(InputError, match="may show a bad one"):
        load_by_colour(tmp_path / "key/test")


def boxes_of(dataset):
    return [OrientedBox(*each["box"]) if "box" in each else None for each in dataset.records[0]["annotations"]]


TURNED = cv2.boxPoints(((100, 50), (60, 20), 30)).astype(float)  # 30 degrees clockwise


def test_boxes_in_every_format_are_boxes_and_not_outlines(coco_file, tmp_path):
    def as_boxes(coco):
        coco["annotations"][:2] = [
            {"image_id": 1, "category_id": 3, **own}
            for own in (
                {"bbox": [70, 40, 60, 20]},
                {"bbox": [70, 40, 60, 20], "segmentation": [], "attributes": {"rotation": 30}},
                {"segmentation": [[*TURNED.ravel(), *TURNED[0]]]},
                {"segmentation": [[10, 10, 50, 10, 40, 30, 20, 30]]},
            )
        ]

    for name in ("coco", "labelme", "yolo"):
        (tmp_path / name).mkdir()
    shapes = [
        ("rectangle", [[130, 60], [70, 40]]),
        ("oriented_rectangle", TURNED.tolist()),
        ("polygon", TURNED.tolist()),
    ]
    shapes += [("polygon", [[10, 10], [50, 10], [40, 30], [20, 30]])]
    turned = "0 " + " ".join(map(str, (TURNED / (200, 100)).ravel()))
    for path in (
        edited(coco_file, tmp_path / "coco", as_boxes),
        labelme(tmp_path / "labelme", *({"label": "nut", "shape_type": k, "points": p} for k, p in shapes)),
        yolo(tmp_path / "yolo", f"0 .5 .5 .3 .2\n{turned}\n{turned}\n0 .1 .1 .5 .1 .4 .3 .2 .3"),
    ):
        *boxes, trapezium = boxes_of(load_labels(path))
        expected = np.array([(100, 50, angle, 60, 20) for angle in (0, 150, 150)])
        assert np.array([box._replace(angle=round(box.angle) % 180) for box in boxes]) == pytest.approx(
            expected, abs=0.01
        )
        assert trapezium is None


@pytest.mark.parametrize("seed", range(10))
def test_a_polygon_inside_another_is_its_hole(seed):
    sides = np.sort(np.random.default_rng(seed).choice(40, 3, replace=False) + 1)[::-1] * 2
    rings = [np.ravel(square(50 - side / 2, 50 - side / 2, side)) for side in sides]
    order = np.random.default_rng(seed).permutation(3)
    assert decode_mask([rings[i] for i in order], 100, 100).sum() == sides**2 @ (1, -1, 1)
    assert decode_mask([rings[0], rings[0]], 100, 100).sum() == sides[0] ** 2


def test_labelmes_image_flags_and_a_renamed_pair(tmp_path):
    labelme(tmp_path, {"label": "nut", "points": square(0, 0, 10)}, flags={"NG": True, "OK": False})
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_stem("renamed"))
    assert summary(load_labels(tmp_path)) == [[("nut", 100, True)]]


def test_a_class_named_for_bad_parts_is_no_part_type(coco_file, tmp_path):
    dataset = load_labels(edited(coco_file, tmp_path, lambda c: c["categories"][1].update(name="broken key")))
    assert (dataset.categories, summary(dataset)[0][1]) == (["key"], ("key", 600, True))


EXPORTS = {  # the labels and the images of a split
    "roboflow": ("{}/_annotations.coco.json", "{}"),
    "cvat": ("annotations/instances_{}.json", "images/{}"),
    "label studio": ("{}/result.json", "{}/images"),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_exports_labels_are_found_and_its_splits_kept_apart(coco_file, tmp_path, tool):
    for split in ("train", "valid", "test"):
        labels, images = (tmp_path / each.format(split) for each in EXPORTS[tool])
        shutil.copytree(coco_file.parent, images, ignore=shutil.ignore_patterns("*.json"))
        labels.parent.mkdir(exist_ok=True)
        shutil.copy(coco_file, labels)
    for split in ("train", "test"):
        dataset = load_by_colour(tmp_path, split)
        assert dataset.categories == ["key", "block"]
        assert [split in Path(record["file_name"]).relative_to(tmp_path).parts for record in dataset.records] == [
            True
        ] * 5


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
@pytest.mark.parametrize("names", [("train", "val"), ("monday", "tuesday")])
def test_yolos_splits(tmp_path, layout, names):
    for split in names:
        images, labels = (tmp_path / layout.format(kind=kind, split=split) for kind in ("images", "labels"))
        write_photos(images, 1)
        labels.mkdir(parents=True)
        (labels / "0.png.txt").write_text("0 .5 .5 .2 .2")
    places = [layout.format(kind="images", split=split) for split in names]
    (tmp_path / "data.yaml").write_text(f"train: ../{places[0]}\nval: {places[1]}\nnames: [key]")
    for split, place in zip(("train", "test"), places, strict=True):
        (record,) = load_labels(tmp_path / "data.yaml", split=split).records
        assert (Path(record["file_name"]), len(record["annotations"])) == (tmp_path / place / "0.png", 1)


def test_labels_that_cannot_be_chosen_or_read_are_not_passed_over(coco_file, tmp_path):
    (write_photos(tmp_path / "voc", 1) / "0.xml").write_text("<annotation><filename>0.png</filename></annotation>")
    with pytest.raises(InputError, match=r"0\.xml: labels in this format"):
        load_by_colour(tmp_path / "voc")
    for name in ("a.json", "b.json"):
        shutil.copy(coco_file, tmp_path / name)
    with pytest.raises(InputError, match=r"a\.json, b\.json"):
        load_by_colour(tmp_path)
