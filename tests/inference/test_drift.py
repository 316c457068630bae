"""The shipped model, on a line whose lamp, camera or belt has changed."""

import json
import shutil

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, SAMPLE
from msgspec import structs

from occlusion_anomaly import InputError, Inspector, calibrate
from occlusion_anomaly.inference.quality.limits import check_parts
from occlusion_anomaly.inference.quality.measures import belt_pitch
from occlusion_anomaly.io.rle import decode_mask

LABELS = json.loads((SAMPLE / "piles/labels.json").read_text())


def gain(*bgr):
    return lambda image: (image * np.array(bgr)).clip(0, 255).astype(np.uint8)


def zoom(factor):
    way = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return lambda image: cv2.resize(image, None, fx=factor, fy=factor, interpolation=way)


def blur(sigma):
    return lambda image: cv2.GaussianBlur(image, (0, 0), sigma)


def parts_mask():
    """Of the first pile."""
    first = next(each["id"] for each in LABELS["images"] if each["file_name"] == PILES[0].name)
    labels = (each for each in LABELS["annotations"] if each["image_id"] == first)
    return np.any([decode_mask(each["segmentation"], 640, 640) for each in labels], 0)


def belt(*bgr):
    return lambda image: np.where(parts_mask()[..., None], image, gain(*bgr)(image))


def on_the_same_belt(factor):
    """Parts of another size, before a camera that has not moved."""

    def change(image):
        matrix = cv2.getRotationMatrix2D((320, 320), 0, factor)
        parts, mask = (cv2.warpAffine(each, matrix, (640, 640)) for each in (image, parts_mask().astype(np.uint8)))
        bare = np.tile(cv2.imread(str(SAMPLE / "good/002.jpg"))[:, :96], (2, 7, 1))[:640, :640]
        return np.where(mask[..., None] > 0, parts, bare)

    return change


def verdicts(result):
    return [part.verdict for part in sorted(result.parts, key=lambda part: part.angle) if part.visible_fraction > 0.9]


@pytest.mark.parametrize(
    ("change", "name", "value"),
    [
        (gain(0.6), "light", [0.6] * 3),
        (gain(0.85, 1, 1.15), "light", [0.85, 1, 1.15]),
        (zoom(0.9), "zoom", 0.9),
        (zoom(1.1), "zoom", 1.1),
        (belt(1.25), "background", [1.25] * 3),
    ],
)
def test_mild_drift_is_measured_and_changes_no_verdict(inspector, pile, change, name, value):
    result = inspector(change(pile))
    assert result.to_json()["measures"][name] == pytest.approx(value, rel=0.04)
    assert verdicts(result) == verdicts(inspector(pile)) != []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (gain(0), "darker"),
        (gain(1 / 6), "darker .*grey level 1[01], against 6"),
        (gain(0.42), r"light or the belt is 0\.4"),
        (gain(5), "blown out"),
        (lambda image: image | 255, "blown out"),
        (blur(2.6), r"blurred by about [12]\.\d pixels"),
        (blur(5), "blurred"),
        (blur(25), "blurred"),
        (lambda image: cv2.blur(image, (1, 13)), "blurred"),  # across most of its forks
        (zoom(0.75), r"belt and parts look 0\.7[456] times"),
        (zoom(1.25), r"belt and parts look 1\.2[3-7] times"),
        (zoom(1 / 3), "a third of their size"),
        (zoom(0.5), "half their size"),
        (lambda image: zoom(2)(image[100:500, 100:500]), "twice their size"),
        (belt(0.9, 1.9, 0.6), "the belt is .* and the parts are not"),
        (on_the_same_belt(0.87), "wrong size"),
    ],
)
def test_severe_drift_is_refused_with_what_changed_and_by_how_much(inspector, pile, change, message):
    with pytest.raises(InputError, match=message):
        inspector(change(pile))


def test_a_washed_out_frame_of_a_white_belt_is_no_clean_tray(inspector):
    frame = np.full((400, 400, 3), 255, np.uint8)
    frame[200:204, 200:204] = 0
    with pytest.raises(InputError, match="blown out"):
        check_parts(frame, [], inspector.predictor, inspector.manifest.image_quality, 1)


@pytest.mark.parametrize("seed", range(5))
def test_a_weaves_pitch_is_found_at_any_angle_and_noise_has_none(seed):
    random = np.random.default_rng(seed)
    pitch, angle, (y, x) = random.uniform(3, 12), random.uniform(0, np.pi), np.indices((256, 256))
    noise = random.normal(90, 3, (256, 256, 1)).repeat(3, 2)
    weave = 4 * np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / pitch)[..., None]
    assert belt_pitch((noise + weave).astype(np.uint8), []) == pytest.approx(pitch, rel=0.015)
    assert belt_pitch(noise.astype(np.uint8), []) is None


def test_calibrate_takes_up_a_moved_camera_and_a_new_lamp(inspector, pile, tmp_path):
    def moved(image):
        return gain(0.4, 0.45, 0.5)(zoom(1.4)(image))

    folder = shutil.copytree(MODEL, tmp_path / "model")
    (tmp_path / "good").mkdir()
    for path in sorted((SAMPLE / "good").iterdir())[:12]:
        cv2.imwrite(str(tmp_path / f"good/{path.stem}.png"), moved(cv2.imread(str(path))))
    calibrate(folder, tmp_path / "good")
    calibrated = Inspector(folder)
    assert calibrated.manifest.image_quality.conditions.zoom == pytest.approx(1.4, rel=0.03)
    before, after = inspector(pile).parts, calibrated(moved(pile)).parts
    pairs = [(old, new) for old in before for new in after if abs(old.angle - new.angle) < 5]
    assert len(pairs) >= 4  # the fifth fork lies along another, and its pose is in doubt
    for old, new in pairs:
        assert new.anomaly_scores["head"] == pytest.approx(old.anomaly_scores["head"], abs=1.5)
    with pytest.raises(InputError):
        calibrated(pile)


@pytest.fixture
def plain():
    """The model as it would be on a belt without a pattern."""
    inspector = Inspector(MODEL)
    conditions = structs.replace(inspector.manifest.image_quality.conditions, belt_pitch=None)
    inspector.use(inspector.manifest.with_quality(conditions=conditions))
    return inspector


@pytest.mark.parametrize("factor", [1.2, 1.3])
def test_no_part_passes_in_piles_that_overflow_their_crops(plain, factor):
    results = [plain.judge("", zoom(factor)(cv2.imread(str(path)))) for path in PILES]
    assert not [part for result in results for part in result.parts if part.verdict == "good"]


def test_a_batch_that_is_short_and_mostly_rejected_is_not_taken_for_a_moved_camera(plain):
    batch = np.hstack([cv2.imread(str(path)) for path in PILES[:6]])
    best_fifth = np.quantile([part.anomaly_score for part in plain(batch).parts], 0.2)
    plain.use(plain.manifest.with_rule(threshold=best_fifth, unsure_margin=0.0))
    result = plain(zoom(0.9)(batch))
    assert result.measures["zoom"] == 1
    assert "good" not in {part.verdict for part in result.parts}


def test_on_a_plain_belt_several_parts_set_a_mild_change_of_scale_but_no_larger_one(plain, pile):
    assert plain(zoom(0.9)(pile)).measures["zoom"] == pytest.approx(0.9, rel=0.04)
    with pytest.raises(InputError, match="size"):
        plain(zoom(0.8)(pile))


def test_a_lone_part_of_the_wrong_size_does_not_pass_and_its_frame_is_judged(inspector):
    plain = Inspector(MODEL)
    conditions = plain.manifest.image_quality.conditions
    plain.use(
        plain.manifest.with_quality(
            conditions=structs.replace(conditions, part_sizes=[1.15 * conditions.part_sizes[0]])
        )
    )
    assert [each(SAMPLE / "good/007.jpg").parts[0].verdict for each in (inspector, plain)] == ["good", "unsure"]
