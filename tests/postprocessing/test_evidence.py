"""The scores and checks beside the head's own, on masks and surfaces whose faults are known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import MODEL, OFFLINE, config
from msgspec import structs

from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, load_config
from occlusion_anomaly.data.saved_library import read_library
from occlusion_anomaly.engine.fit.limits import may_be_metal
from occlusion_anomaly.engine.fit.preparation import prepare
from occlusion_anomaly.inference.calibration import with_pasted_limits
from occlusion_anomaly.inference.score_statistics import weigh_scores
from occlusion_anomaly.postprocessing.bend import area_ratio, bend, mean_outline
from occlusion_anomaly.postprocessing.config import DEFAULTS
from occlusion_anomaly.postprocessing.coverage import with_excess_noted, with_gaps_rejected
from occlusion_anomaly.postprocessing.detections import Detection, judge
from occlusion_anomaly.postprocessing.surface import fit_surface, local_contrasts, with_surface_score
from occlusion_anomaly.structures import poses
from occlusion_anomaly.structures.parts import UprightView
from occlusion_anomaly.structures.regions import Region

SIZE = (240, 80)
X, Y = np.meshgrid(np.arange(240) - 119.5, np.arange(80) - 39.5)


def rod(sag=0.0, length=200, width=16, slope=0.0):
    return (abs(X) < length / 2) & (abs(Y - slope * X - sag * ((X / 100) ** 2 - 1 / 3)) < width / 2)


def found(amodal, visible=None):
    visible = amodal if visible is None else visible
    soft = np.stack(
        [cv2.resize(each.astype(np.float32), (120, 40), interpolation=cv2.INTER_AREA) for each in (visible, amodal)]
    )
    view = UprightView(np.eye(3), SIZE, np.full((20, 60), -5, np.float32), soft[1])
    about = {"view": view, "soft_masks": (soft, poses.scaling(2, 2)), "reason": "surface"}
    return Detection(Region(0, 0, visible).tight(), 0, 0.9, {"head": -3.0}, 0, visible.sum() / amodal.sum(), **about)


def verdict(detection, settings=DEFAULTS):
    part = judge(detection, settings.with_rule(unsure_margin=1.0), ["rod"], SIZE)
    return part.verdict, part.reason


def test_a_wider_part_of_the_same_length_has_a_larger_area_ratio():
    outline = mean_outline([found(rod()).view], 200, 1)
    assert [area_ratio(found(rod(width=width)).view, outline) for width in (16, 20)] == pytest.approx(
        [1, 1.25], abs=0.02
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_bend_is_the_sag_whatever_the_parts_size_and_slant(seed):
    random, outline = np.random.default_rng(seed), mean_outline([found(rod()).view], 200, 2)
    sag = random.uniform(-9, 9) * (seed % 4 > 0)
    mask = rod(sag, random.uniform(185, 210), random.uniform(14, 19), random.uniform(-0.03, 0.03))
    assert bend(found(mask).view, outline, SIZE) == pytest.approx(abs(sag), abs=1.2)


def surface(seed, dust=0):
    random = np.random.default_rng(seed)
    image = random.normal((90, 150, 200), 3, (80, 240, 3)) * np.linspace(random.uniform(0.6, 1), 1, 240)[:, None]
    for x in random.integers(30, 210, dust):
        cv2.circle(image, (int(x), int(random.integers(25, 55))), 1, (250, 250, 250), -1)
    return image.astype(np.uint8)


@pytest.mark.parametrize("dust", [0, 6])
def test_a_small_spot_rejects_a_part_and_dust_does_so_only_if_good_parts_have_none(dust):
    part = found(rod(width=50))
    model = fit_surface([local_contrasts(surface(seed, dust), part, 1)[0] for seed in range(10)], 1)
    settings = structs.replace(
        config(weights={"head": 1.0, "surface": 20.0}, offsets={"surface": 0}), surfaces=(model,)
    )
    usual = max(with_surface_score(part, surface(s, dust), settings).anomaly_scores["surface"] for s in range(10))
    settings = settings.with_rule(offsets={"surface": usual})
    assert verdict(with_surface_score(part, surface(20, dust), settings), settings) == ("good", None)
    assert (verdict(with_surface_score(part, surface(21, 6), settings), settings)[0] == "good") == bool(dust)
    spotted = with_surface_score(part, cv2.circle(surface(22, dust), (170, 45), 2, (90, 90, 150), -1), settings)
    assert verdict(spotted, settings) == ("defective", "surface")
    heat = judge(spotted, settings, ["rod"], SIZE).defect_map
    assert heat[45, 170] > 0.5 > heat[45, 100]


def test_a_piece_counts_as_covered_only_under_a_found_object_or_outside_the_region():
    part, cover = found(rod(), rod() & (X < 76)), found((X >= 76) & (abs(Y) < 30))

    def check(others=(), inside=None):
        return verdict(with_gaps_rejected([part, *others], [3200], SIZE, DEFAULTS, inside)[0])

    assert check() == ("defective", "missing material")
    assert check([cover]) == check(inside=X < 76) == ("good", None)


def test_material_beside_one_part_keeps_it_from_passing():
    def check(rows, columns, others=()):
        left_over = np.zeros((20, 60), bool)
        left_over[rows, columns] = True
        return verdict(with_excess_noted([found(rod()), *others], left_over, poses.scaling(4, 4), [200], DEFAULTS)[0])[
            0
        ]

    assert check(np.s_[3:7], np.s_[20:24]) == "unsure"
    assert check(np.s_[5:7], np.s_[20:22]) == check(np.s_[:2], np.s_[20:30]) == "good"  # a speck, and something apart
    assert check(np.s_[3:7], np.s_[20:24], [found(Y < -32)]) == "good"  # it may be a part under both


def test_a_score_with_an_offset_never_helps_a_part_to_pass():
    rule = config(weights={"head": 1.0, "bend": 2.0}, offsets={"bend": 1.0}).rule
    assert [rule.anomaly_score({"head": -1, "bend": each}, 1) for each in (-9, 1, 2)] == [-1, -1, 1]
    nan = replace(found(rod()), anomaly_scores={"head": -9, "bend": np.nan})
    assert verdict(nan, structs.replace(DEFAULTS, rule=rule))[0] == "defective"


def test_a_score_that_is_noise_gets_no_weight():
    good, defective = ({name: np.random.randn(2000) for name in ("head", "noise", "useful")} for _ in range(2))
    defective["head"][:1000] += 3
    defective["useful"][1000:] += 3
    weights, offsets = weigh_scores(good, defective)
    assert (set(weights), set(offsets)) == ({"head", "useful"}, {"useful"})
    assert "noise" in weigh_scores(good, defective, kept=["noise"])[0]


def test_marks_of_pasting_in_a_further_score_do_not_loosen_the_limits(inspector):
    random = np.random.default_rng(0)
    pasted = {"head": random.normal(size=4000), "bend": random.exponential(3, 4000), "visible_fraction": np.ones(4000)}
    manifest = inspector.manifest.with_rule(weights={"head": 1.0, "bend": 2.0}, offsets={"bend": 1.0})
    rule = with_pasted_limits(manifest.with_calibration(false_reject=0.02), pasted).postprocessing.rule
    assert rule.threshold == pytest.approx(2.05, abs=0.15)  # the normal distribution's 98th percentile


def test_one_odd_part_that_is_pasted_often_does_not_set_the_limits(inspector):
    scores = np.random.default_rng(0).normal(size=900)
    scores[::30] = 9  # one of thirty held-out parts
    pasted = {"head": scores, "visible_fraction": np.ones(900)}
    assert with_pasted_limits(inspector.manifest, pasted).postprocessing.rule.threshold == pytest.approx(2.05, abs=0.25)


def test_steel_may_mirror_its_neighbours_and_an_orange_part_does_not(good_keys):
    assert may_be_metal(read_library(MODEL / "library.npz"))
    assert not may_be_metal(prepare(good_keys, load_config(config_file(DEFAULT_CONFIG), OFFLINE))[1])
