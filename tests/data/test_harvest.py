"""From photos as users have them to masks."""

from collections import Counter

import cv2
import numpy as np
import pytest
from conftest import BY_COLOUR, OFFLINE, SAMPLE, iou, key_mask, load_by_colour, photo, write_photos

from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, load_config
from occlusion_anomaly.data.datasets.load import load_dataset
from occlusion_anomaly.data.datasets.records import annotation_region, objects
from occlusion_anomaly.data.extraction.agreement import SORTED, agree
from occlusion_anomaly.data.extraction.cutouts import lift
from occlusion_anomaly.data.extraction.harvest import Harvester
from occlusion_anomaly.data.extraction.segmenter import Segmenter
from occlusion_anomaly.engine.fit.preparation import load_training_data, prepare
from occlusion_anomaly.errors import InputError
from occlusion_anomaly.structures.regions import Region, joined_masks

SIZE = (480, 360)
PLACES = [(x, y) for y in (70, 180, 290) for x in (70, 185, 300, 415)]


def write(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        cv2.imwrite(str(folder / f"{name}.png"), image)
    return folder


def scattered(places, broken=()):
    rows, columns = np.indices(SIZE[::-1])
    masks = []
    for x, y in places:
        angle, reach = np.random.uniform(0, 360), np.random.uniform(-20, 20) if (x, y) in broken else 99
        along = (columns - x) * np.cos(np.radians(angle)) - (rows - y) * np.sin(np.radians(angle))
        masks.append(key_mask(angle, (x, y), SIZE) & (along < reach))
    return masks


def cut_outs(record):
    return [
        annotation_region(record, each).within((0, 0, record["width"], record["height"])) for each in objects(record)
    ]


def assert_same_masks(found, expected, least=0.9):
    assert len(found) == len(expected)
    assert all(max(iou(mask, each) for each in found) > least for mask in expected)


def test_clear_parts_are_cut_out_and_touching_ones_become_real_scenes(tmp_path):
    clear = [scattered(PLACES[index : index + 5]) for index in range(3)]
    pair = key_mask(0, (300, 290), SIZE) | key_mask(70, (300, 290), SIZE)
    edge = key_mask(0, (470, 300), SIZE)
    write(tmp_path, {i: photo(np.any([*own, pair, edge], axis=0), seed=i) for i, own in enumerate(clear)})
    cfg = load_config(config_file(DEFAULT_CONFIG), OFFLINE)
    data = load_training_data(tmp_path, None, cfg, BY_COLOUR)
    for record, own in zip(data.dataset.records, clear, strict=True):
        assert_same_masks(cut_outs(record), own)
    halves = [joined_masks(s[0].areas).within((0, 0, *SIZE)) for s in (data.training_scenes, data.calibration_scenes)]
    assert not (halves[0] & halves[1]).any()
    assert (halves[0] | halves[1])[pair | edge].all()
    assert all(np.abs(each.astype(int) - 90).max() < 20 for each in data.library.backgrounds)  # no part is left in them


def test_unsorted_photos_give_the_main_group_only(tmp_path):
    broken = PLACES[::2] + PLACES[1:2]
    masks = [scattered(PLACES, broken) for _ in range(2)]
    write(tmp_path, {index: photo(np.any(own, axis=0), seed=index) for index, own in enumerate(masks)})
    with pytest.raises(InputError, match="--unsorted"):
        load_by_colour(tmp_path)
    for record, own in zip(load_dataset(tmp_path, Harvester(None, unsorted=True)).records, masks, strict=True):
        assert_same_masks(cut_outs(record), [m for m, place in zip(own, PLACES, strict=True) if place not in broken])
        assert [each["good"] for each in record["annotations"] if each["left_out"]] == [False] * len(broken)


def test_piles_are_never_taken_for_parts():
    with pytest.raises(InputError, match="differ too much in shape"):
        load_by_colour(SAMPLE / "piles/images")


def test_piles_of_plump_parts_are_not_either(tmp_path):
    for index in range(12):
        image = photo(np.zeros((300, 300), bool), seed=index)
        for centre in np.random.normal(150, 22, (6, 2)).astype(int).tolist():
            cv2.circle(cv2.circle(image, centre, 40, (40, 150, 210), -1), centre, 40, (30, 120, 170), 2)
        write(tmp_path, {index: image})
    with pytest.raises(InputError, match="piles"):
        load_dataset(tmp_path, Harvester(Segmenter()))


def test_odd_photos_are_named_and_left_out(tmp_path, caplog):
    folder = write_photos(tmp_path / "keys")
    odd = {
        "empty": (np.zeros((160, 160), bool), "no part"),
        "touching": (key_mask(0) | key_mask(90), "parts that touch"),
        "cut": (key_mask(0, (130, 80)), "inside the frame"),
        "short": (key_mask(0, broken=True), "broken"),
        "toothless": (key_mask() & ~((np.arange(160) > 105) & (np.arange(160) > 84)[:, None]), "outline is unlike"),
        "closer": (cv2.resize(key_mask().view(np.uint8), None, fx=4, fy=4) > 0, "another scale"),
    }
    write(folder, {name: photo(mask) for name, (mask, _) in odd.items()})
    (folder / "text.jpg").write_text("not a photo")
    (folder / "._0.png").write_text("a Mac's resource fork")
    dataset = load_by_colour(folder)
    assert (sum(map(len, map(objects, dataset.records))), len(dataset.left_out), dataset.categories) == (8, 7, ["keys"])
    for name, (_, cause) in odd.items():
        assert cause in dataset.left_out[str(folder / f"{name}.png")]
        assert f"{name}.png" in caplog.text


def test_a_cut_out_that_lacks_a_piece_is_mended_by_its_next_candidate():
    whole = [[lift(photo(mask), Region(0, 0, mask).tight())] for mask in map(key_mask, range(0, 300, 40))]
    short = lift(photo(key_mask()), Region(0, 0, key_mask(broken=True)).tight())
    chosen, causes, *_ = agree([*whole, [short, whole[0][0]], [short]], SORTED)
    assert (chosen[-2], [cause is None for cause in causes]) == (1, [True] * 9 + [False])


def machine(index, keys):
    image = photo(np.any(keys, axis=0), seed=index)
    image[:, :25] = 230  # a rail
    cv2.rectangle(image, (380, 30), (450, 100), (40, 150, 210), -1)  # a fixture of the parts' colour, and larger
    return cv2.putText(image, "CAM 1", (330, 340), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)


def test_the_machine_is_no_part_and_stays_in_the_backgrounds(tmp_path):
    keys = [scattered([place]) for place in (PLACES[i] for i in (1, 2, 5, 6, 9, 1, 5))]
    write(tmp_path, {index: machine(index, own) for index, own in enumerate(keys)})
    dataset, library = prepare(tmp_path, load_config(config_file(DEFAULT_CONFIG), OFFLINE))
    for record, own in zip(dataset.records, keys, strict=True):
        assert len(record["annotations"]) == 1
        assert_same_masks(cut_outs(record), own)
    assert library.scale == 1  # the keys are large enough as they are
    assert all(each[60, 410].tolist() == [40, 150, 210] and each[200, 10, 0] == 230 for each in library.backgrounds)


def test_a_part_that_the_region_cuts_is_not_cut_out(tmp_path):
    keys = [key_mask(0, place, SIZE) for place in PLACES]
    write(tmp_path, {0: photo(np.any(keys, axis=0))})
    (record,) = load_dataset(tmp_path, Harvester(None, region=np.indices(SIZE[::-1])[1] < 310)).records
    assert_same_masks(cut_outs(record), [key for key, (x, _) in zip(keys, PLACES, strict=True) if x < 300])


@pytest.mark.parametrize("oriented", [False, True])
def test_boxes_give_outlines_on_a_cluttered_background(tmp_path, segmenter, oriented):
    ellipses = [(place, (90, 44), 33.0 * index) for index, place in enumerate(PLACES[:6])]
    masks = [cv2.ellipse(np.zeros(SIZE[::-1], np.uint8), each, 1, -1) > 0 for each in ellipses]
    clutter = cv2.resize(np.random.randint(150, size=(6, 8, 3), dtype=np.uint8), SIZE, interpolation=cv2.INTER_NEAREST)
    write(tmp_path / "images", {"a": np.where(np.any(masks, axis=0)[..., None], np.uint8((170, 220, 240)), clutter)})
    if oriented:
        rows = [cv2.boxPoints(each) / SIZE for each in ellipses]
    else:
        boxes = (cv2.boundingRect(mask.view(np.uint8)) for mask in masks)
        rows = [np.divide([[x + w / 2, y + h / 2], [w, h]], SIZE) for x, y, w, h in boxes]
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("\n".join("0 " + " ".join(map(str, row.ravel())) for row in rows))
    (record,) = load_dataset(tmp_path, Harvester(segmenter)).records
    assert_same_masks(cut_outs(record), masks)  # an ellipse fills only 0.79 of its box


def summary(dataset):
    found = (each for record in dataset.records for each in objects(record))
    return Counter((dataset.categories[each["category_id"]], each["defective"]) for each in found)


LAYOUTS = [
    ({"left": 2, "right": 3}, {("left", False): 2, ("right", False): 3}),
    ({"normal": 3, "abnormal": 2}, {("keys", False): 3, ("keys", True): 2}),
    ({"OK": 3, "NG/scratch": 1, "Not-OK": 1}, {("keys", False): 3, ("keys", True): 2}),
    ({"non_defective": 3, "Defective parts": 2}, {("keys", False): 3, ("keys", True): 2}),
    ({"good_pins": 3, "bad_pins": 2}, {("pins", False): 3, ("pins", True): 2}),
    ({"a/good": 2, "b/good": 3, "b/rejects": 1}, {("a", False): 2, ("b", False): 3, ("b", True): 1}),
    ({"train": 2, "valid": 3, "test": 4}, {("keys", False): 2}),
    ({"train/a": 2, "train/b": 3, "val/a": 4}, {("a", False): 2, ("b", False): 3}),
]


@pytest.mark.parametrize(("folders", "expected"), LAYOUTS, ids=lambda each: " ".join(map(str, each)))
def test_what_the_names_of_folders_mean(tmp_path, folders, expected):
    for name, count in folders.items():
        write_photos(tmp_path / "keys" / name, count)
    assert summary(load_by_colour(tmp_path / "keys")) == expected


@pytest.mark.parametrize(
    ("folders", "given", "cause"),
    [
        (["good", "scratch"], "", "may show a bad one"),
        (["a", "b", "defective"], "", "which of the types"),
        (["abnormal"], "abnormal", "all these parts are defective"),
        (["test"], "", "none to train on"),
    ],
)
def test_folders_that_leave_doubt_are_refused(tmp_path, folders, given, cause):
    for name in folders:
        write_photos(tmp_path / name, 2)
    with pytest.raises(InputError, match=cause):
        load_by_colour(tmp_path / given)


def test_a_folder_without_photos_is_refused(tmp_path):
    with pytest.raises(InputError, match="no photos"):
        load_by_colour(tmp_path)


def test_a_part_that_nobody_moved_between_photos_is_no_fixture(tmp_path):
    unmoved = key_mask(20, PLACES[0], SIZE)
    keys = [[unmoved, *scattered([place])] for place in PLACES[5:11]]
    write(tmp_path, {index: photo(np.any(own, axis=0), seed=index) for index, own in enumerate(keys)})
    for record, own in zip(load_by_colour(tmp_path).records, keys, strict=True):
        assert_same_masks(cut_outs(record), own)


def test_good_photos_past_the_limit_of_cutouts_are_not_called_faulty(good_keys):
    assert load_dataset(good_keys, Harvester(None, max_cutouts=5)).left_out == {}
