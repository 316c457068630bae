"""The shipped model, through `Inspector`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, SAMPLE, find_part, iou

from occlusion_anomaly import VERDICTS, InputError, Inspector
from occlusion_anomaly.io.labels.load import load_labels
from occlusion_anomaly.io.model_folder import read_manifest, write_manifest
from occlusion_anomaly.io.rle import decode_mask


@pytest.fixture(scope="module")
def fork(inspector):
    """A good fork that training did not see, level and with its head to the left; its mask; the bare floor."""
    image = cv2.imread(str(SAMPLE / "good" / inspector.manifest.training["held_out"][0]))
    (part,) = inspector(image).parts
    matrix = cv2.getRotationMatrix2D(part.centre, -part.angle, 1)
    matrix[:, 2] += np.subtract((250, 150), part.centre)
    level = cv2.warpAffine(image, matrix, (500, 300), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return level, find_part(level), np.median(level, axis=(0, 1)).astype(np.uint8)


def without(fork, where):
    image = fork[0].copy()
    image[where] = fork[2]
    return image


def verdicts(inspector, image):
    return [(part.verdict, part.reason) for part in inspector(image).parts]


def test_a_good_part_passes_with_its_mask_and_pose(inspector, fork):
    (part,) = inspector(fork[0]).parts
    assert (part.verdict, part.reason, part.defect_map.max()) == ("good", None, 0)
    assert iou(part.mask, fork[1]) > 0.85
    assert part.centre == pytest.approx((250, 150), abs=8)


def test_a_piece_that_is_absent_in_plain_view_is_a_defect_and_one_beyond_the_frame_is_not(inspector, fork):
    (part,) = inspector(without(fork, np.s_[:, :160])).parts
    assert (part.verdict, part.reason) == ("defective", "missing material")
    assert 90 < np.unravel_index(part.defect_map.argmax(), (300, 500))[1] < 175
    assert fork[1][:, 180:].sum() < 0.8 * fork[1].sum()
    assert verdicts(inspector, fork[0][:, 180:]) == [("hidden", None)]


@pytest.mark.parametrize("blur", [0.01, 1.0])
def test_a_good_part_lacks_nothing_where_its_mask_and_anothers_leave_a_seam(inspector, blur):
    record = load_labels(SAMPLE / "piles/labels.json").records[0]
    parts = inspector(cv2.GaussianBlur(cv2.imread(record["file_name"]), (0, 0), blur)).parts
    size = record["width"], record["height"]
    good = [decode_mask(each["segmentation"], *size) for each in record["annotations"] if not each["defective"]]
    verdicts = [part.verdict for part in parts if any(iou(part.mask, mask) > 0.5 for mask in good)]
    assert len(verdicts) >= 2
    assert "defective" not in verdicts


def test_a_part_that_barely_shows_is_not_passed(inspector, fork):
    assert {verdict for verdict, _ in verdicts(inspector, fork[0][:, 310:])} <= {"hidden"}
    assert verdicts(inspector, fork[0][:, 275:]) != [("defective", "missing material")]


def test_a_stain_is_a_surface_defect_where_it_is(inspector, fork):
    (part,) = inspector(cv2.circle(fork[0].copy(), (340, 150), 5, (60, 90, 160), -1)).parts
    assert (part.verdict, part.reason) == ("defective", "surface")
    assert part.defect_map[150, 340] > 0.5 > part.defect_map[150, 250]


def test_no_fragment_of_a_broken_part_passes(inspector, fork):
    pieces = np.vstack([without(fork, np.s_[:, :260]), without(fork, np.s_[:, 260:]), without(fork, np.s_[:, 160:])])
    parts = inspector(pieces).parts
    assert {part.verdict for part in parts} == {"defective"}
    assert {part.bbox[1] // 300 for part in parts} == {0, 1, 2}


@pytest.mark.parametrize(("letter", "colour"), [("8", (190, 190, 190)), ("W", (30, 140, 220)), ("&", (150, 160, 150))])
def test_an_object_of_a_shape_that_training_never_made_is_defective(inspector, fork, letter, colour):
    shape = cv2.putText(np.zeros((300, 500), np.uint8), letter, (200, 110), cv2.FONT_HERSHEY_SIMPLEX, 3.5, 255, 9) > 127
    parts = inspector(np.where(shape[..., None], np.uint8(colour), fork[0])).parts
    assert [part.verdict for part in parts if iou(part.mask, fork[1]) > 0.5] == ["good"]
    assert {part.verdict for part in parts if (part.mask & shape).sum() > 0.3 * shape.sum()} == {"defective"}


def test_an_empty_belt_has_no_parts(inspector, fork):
    assert inspector(without(fork, np.s_[:])).parts == []
    assert inspector(fork[0][:100]).parts == []


@pytest.mark.parametrize("shape", [(1, 1), (8, 600), (30, 30)])
def test_an_image_too_small_for_a_part_is_no_empty_belt(inspector, pile, shape):
    with pytest.raises(InputError, match="too small"):
        inspector(pile[: shape[0], : shape[1]])


def test_the_same_picture_gives_the_same_result_in_any_form_and_from_any_thread(inspector, pile):
    forms = [PILES[0], str(PILES[0]), pile, pile * np.uint16(257), np.asfortranarray(pile)]
    with ThreadPoolExecutor(3) as pool:
        results = [result.to_json()["parts"] for result in pool.map(inspector, forms)]
    assert results == [results[0]] * len(forms)


def test_other_forms_of_a_result(inspector, tmp_path):
    result = inspector(shutil.copy(PILES[0], tmp_path))
    instances = result.to_instances()
    assert [VERDICTS[index] for index in instances.pred_verdicts] == [part.verdict for part in result.parts]
    assert instances.pred_boxes.tensor.equal(instances.pred_boxes.tensor.round())
    (tmp_path / "labels.json").write_text(json.dumps(result.to_coco()))
    for label, part in zip(load_labels(tmp_path / "labels.json").records[0]["annotations"], result.parts, strict=True):
        assert iou(decode_mask(label["segmentation"], 640, 640), part.mask) > 0.9
        assert label["defective"] == (part.verdict == "defective")
    assert np.array_equal(cv2.imdecode(np.frombuffer(result._repr_png_(), np.uint8), 1), result.plot())
    assert (result.plot() != result.image).any(2)[tuple(result.parts[0].region.outlines()[0].T[::-1])].mean() > 0.95


def test_to_supervision(inspector, pile):
    supervision = pytest.importorskip("supervision")
    detections = inspector(pile).to_supervision()
    assert np.abs(supervision.mask_to_xyxy(detections.mask) - detections.xyxy).max() <= 1
    assert detections["verdict"].tolist() == [part.verdict for part in inspector(pile).parts]
    assert len(inspector(pile[:60, :60]).to_supervision()) == 0


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def replace_text(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "damage", "runtime", "cause"),
    [
        ("head.onnx", flip_a_bit, "openvino", "damaged"),
        ("finder.onnx", lambda path: path.unlink(), "openvino", "No such file"),
        ("weights.pth", flip_a_bit, "torch", "damaged"),
        ("model.json", replace_text('"format_version": 3', '"format_version": 99'), None, "upgrade"),
        ("model.json", replace_text('"threshold"', '"limit"'), None, "missing or wrong"),
        ("model.json", replace_text('"lengths"', '"sizes"'), None, "missing or wrong"),
        ("model.json", replace_text('"mask_thresh": 0.35', '"mask_thresh": 35'), None, "mask_thresh"),
        ("model.json", replace_text('"mask_thresh": 0.35,', ""), None, "mask_thresh"),
        ("model.json", replace_text('"unknown_margin": 10.0', '"unknown_margin": NaN'), None, "unknown_margin"),
        ("model.json", replace_text('"downscale": 2', '"downscale": "2"'), None, "downscale"),
        ("model.json", lambda path: path.write_text("[]"), None, "missing or wrong"),
        ("config.yaml", replace_text("VERSION: 2", "_BASE_: other.yaml"), "torch", "not a valid config"),
        ("config.yaml", replace_text("CHANNELS: 64", "CHANNELS: 32"), "torch", "does not describe"),
    ],
)
def test_a_damaged_model_is_refused_by_name(tmp_path, name, damage, runtime, cause):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    damage(folder / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        Inspector(folder, "cpu", runtime)


def test_every_pixel_belongs_to_at_most_one_part(inspector):
    for path in PILES[:3]:
        assert np.sum([part.mask for part in inspector(path).parts], axis=0).max() == 1


def test_a_part_that_the_region_cuts_is_as_one_that_the_frame_cuts(fork, tmp_path):
    folder, inside = shutil.copytree(MODEL, tmp_path / "model"), np.indices((300, 500))[1] >= 160
    write_manifest(folder, read_manifest(folder).with_region(inside))
    inspector, walled = Inspector(folder), fork[0].copy()
    walled[:, :160] = np.random.randint(256, size=(300, 160, 3))
    (part,), (framed,) = inspector(walled).parts, Inspector(MODEL)(fork[0][:, 160:]).parts
    assert (part.verdict, part.bbox[0]) == (framed.verdict, 160)
    assert part.visible_fraction == pytest.approx(framed.visible_fraction, abs=0.05)
    assert part.to_json() == inspector(fork[0]).parts[0].to_json()
    with pytest.raises(InputError, match="region is 500x300"):
        inspector(PILES[0])
