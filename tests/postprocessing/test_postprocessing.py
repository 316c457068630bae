"""The steps around the networks, with maps that are written out."""

import math
from dataclasses import replace

import numpy as np
import pytest
from conftest import config

from occlusion_anomaly import InputError
from occlusion_anomaly.postprocessing.config import DEFAULTS
from occlusion_anomaly.postprocessing.detections import Detection, judge, without_overlaps
from occlusion_anomaly.postprocessing.fragments import join_fragments, split_loose_pieces
from occlusion_anomaly.postprocessing.proposal_decoder import ProposalDecoder, Proposals
from occlusion_anomaly.postprocessing.roi_cropper import RoiCropper
from occlusion_anomaly.postprocessing.unknown import unknown_objects
from occlusion_anomaly.structures import poses
from occlusion_anomaly.structures.instances import parts_to_instances
from occlusion_anomaly.structures.parts import UprightView
from occlusion_anomaly.structures.regions import Region

DECODER = ProposalDecoder(lengths=[100], widths=[20], areas=[2000], symmetries=[1])


def test_crossing_parts_are_both_proposed_and_neighbouring_maps_agree_on_one():
    maps = np.zeros((4, 24, 9, 9), np.float32)
    maps[0] = -9
    maps[:, 2, 4, 5] = 3, 0.25, 0, 0.4  # 36 degrees
    maps[:, 3, 4, 5] = 2, 0.25, 0, -0.5  # the same part, seen from the next map
    maps[:, 8, 4, 5] = 1, 0, 0, 0
    assert DECODER.decode(maps, 0.1, 0.35).poses == pytest.approx(np.array([[92, 72, 36, 100], [88, 72, 120, 100]]))


def test_the_proposal_networks_margin_adds_no_edge_to_an_even_belt():
    assert np.unique(DECODER.shrink(np.full((70, 90, 3), 30, np.uint8))).tolist() == [30]


def test_too_many_proposals_are_refused_and_not_cut_short():
    with pytest.raises(InputError, match="limit"):
        DECODER.decode(np.ones((4, 24, 40, 40), np.float32), 0.1, 0.35)


@pytest.mark.parametrize("seed", range(5))
def test_suppression_in_strips_is_that_over_all_pairs(seed):
    random = np.random.default_rng(seed)
    proposals = Proposals(random.uniform(0, (900, 60, 90, 1), (500, 4)), np.zeros(500, int), random.random(500))
    near = DECODER.distances(proposals.poses, proposals.poses, proposals.classes) < 1
    expected = ~(near & (proposals.scores[:, None] < proposals.scores)).any(1)
    assert np.array_equal(DECODER.pose_nms(proposals, 1), expected)


def test_a_crop_shows_the_part_upright_and_marks_what_is_beyond_the_frame():
    image = np.zeros((60, 100, 3), np.uint8)
    image[:20, 48:52] = 255  # above the centre, so ahead of a part that points up
    cropper = RoiCropper((64, 32), 50)
    (crop,), ((outside,),) = cropper.crops(image, cropper.matrices(np.array([[50, 20, 90, 50]])))
    assert np.array_equal(crop[..., 0] == 255, np.pad(np.ones((4, 20), bool), ((14, 14), (32, 12))))
    assert outside.tolist() == [[0] * 13 + [1] * 3] * 8


def piece(left, width, anomaly_score, angle=0):
    view = UprightView(poses.translation(left - 30, 0), (100, 20), np.zeros((5, 25), np.float32), np.ones((2, 2)))
    return Detection(Region(left, 0, np.ones((20, width), bool)), 0, 0.9, {"head": anomaly_score}, angle, view=view)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        pytest.param(piece(60, 50, 5), [(2000, 5)], id="two halves"),
        pytest.param(piece(60, 50, -2), [(1000, 3), (1000, -2)], id="beside a good part"),
        pytest.param(piece(60, 50, 5, angle=90), [(1000, 3), (1000, 5)], id="crossing"),
        pytest.param(piece(60, 100, 5), [(1000, 3), (2000, 5)], id="too much for one"),
        pytest.param(piece(160, 50, 5), [(1000, 3), (1000, 5)], id="far apart"),
    ],
)
def test_only_pieces_of_one_broken_part_join(second, expected):
    joined = join_fragments([piece(0, 50, 3), second], DECODER, 1, DEFAULTS)
    assert [(each.region.area, each.anomaly_scores["head"]) for each in joined] == expected


@pytest.mark.parametrize(("left", "count"), [(40, 1), (50, 2)])
def test_pieces_that_claim_the_same_pixels_join_though_each_seems_half_covered(left, count):
    pieces = [replace(piece(x, 50, 3), visible_fraction=0.5) for x in (0, left)]
    assert len(join_fragments(pieces, DECODER, 1, DEFAULTS)) == count


@pytest.mark.parametrize(("shown", "count"), [(np.s_[30:], 1), (np.s_[2:27], 2)])
def test_two_pieces_that_are_the_same_end_of_a_part_do_not_join(shown, count):
    def showing(found, columns):
        masks = np.zeros((2, 10, 50), np.float32)
        masks[0, :, columns] = 1
        return replace(found, soft_masks=(masks, np.eye(3)))

    pieces = [showing(piece(0, 50, 3), np.s_[:25]), showing(piece(60, 50, 3), shown)]
    assert len(join_fragments(pieces, DECODER, 1, DEFAULTS)) == count


def test_a_class_that_is_named_unknown_is_no_unknown_object():
    found = (replace(piece(0, 50, -1), unknown=unknown) for unknown in (False, True))
    known, other = (judge(each, DEFAULTS, ["unknown"], (99, 99)) for each in found)
    assert (known.unknown, other.unknown) == (False, True)


def test_what_counts_as_an_unknown_object():
    foreground, claimed = np.zeros((2, 60, 100), bool), np.zeros((60, 100), np.uint8)
    claimed[20:30, 10:90] = 1
    foreground[0, 30:34, 12:17] = True  # the end of a covered part
    foreground[0, :4, 12:17] = True  # a part that is entering the frame
    foreground[0, 50:52, 12:14] = True  # a crumb
    foreground[:, 30:34, 30:35] = True  # foreign
    foreground[0, 30:40, 50:58] = True  # most of a part
    foreground[0, 50:54, 70:75] = True  # a loose chip
    found = unknown_objects(foreground, claimed, poses.scaling(2, 2), 100, (200, 120), DEFAULTS)
    assert sorted(each.region.box for each in found) == [(60, 60, 10, 8), (100, 60, 16, 20), (140, 100, 10, 8)]
    part = judge(found[0], config(threshold=50), ["key"], (200, 120))
    assert (part.verdict, part.reason, part.category) == ("defective", "unknown object", "unknown")
    assert parts_to_instances([part], (200, 120)).pred_classes.tolist() == [1]  # not the key's 0


def test_a_small_foreign_object_counts_beside_plump_parts_and_a_crumb_of_its_size_does_not():
    foreground = np.zeros((2, 60, 100), bool)
    foreground[:, 10:13, 10:16] = foreground[0, 40:43, 10:16] = True
    (found,) = unknown_objects(
        foreground, np.zeros((60, 100), np.uint8), poses.scaling(2, 2), 900, (200, 120), DEFAULTS
    )
    assert found.region.box == (20, 20, 12, 6)


def test_a_score_that_is_no_number_never_passes():
    assert judge(piece(0, 50, math.nan), DEFAULTS, ["key"], (99, 99)).verdict == "defective"


def test_a_defect_beyond_the_frame_is_an_empty_map():
    part = judge(piece(0, 50, 3), DEFAULTS, ["key"], (99, 99))
    part.view.defects[:] = -20
    part.view.defects[2, 1] = 3
    assert (part.to_json()["defect_map"]["size"], part.defect_region.area) == ([99, 99], 0)


@pytest.mark.parametrize(("threshold", "verdicts"), [(4, ["good", "good"]), (2.5, ["defective"]), (-9, ["defective"])])
def test_pieces_join_only_above_the_threshold_and_never_into_a_good_part(threshold, verdicts):
    settings = config(threshold=threshold)
    joined = join_fragments([piece(0, 50, min(3, threshold + 1)), piece(60, 50, 3)], DECODER, 1, settings)
    assert [judge(each, settings, ["key"], (200, 99)).verdict for each in joined] == verdicts


def test_a_verdict_can_come_from_several_scores():
    found = replace(piece(0, 50, 0), anomaly_scores={"head": -1.0, "outline": 4.0})
    part = judge(found, config(weights={"head": 1.0, "outline": 0.5}), ["key"], (99, 99))
    assert (part.anomaly_score, part.verdict) == (1, "defective")
    with pytest.raises(InputError, match="memory"):
        judge(found, config(weights={"memory": 1.0}), ["key"], (99, 99))


@pytest.mark.parametrize(
    ("score", "visible", "verdict"),
    [
        (0.75, 0.5, "good"),
        (0.751, 0.5, "unsure"),
        (1.0, 1.0, "unsure"),
        (1.001, 1.0, "defective"),
        (1.0, 0.499, "hidden"),
        (2.0, 0.1, "defective"),
        (math.nan, 1.0, "defective"),
        (0.0, math.nan, "hidden"),
    ],
)
def test_verdicts_at_the_boundaries(score, visible, verdict):
    assert config(threshold=1.0, unsure_margin=0.25, min_visible=0.5).rule.verdict(score, visible) == verdict


def test_a_pixel_that_two_masks_claim_goes_to_the_surer():
    falling = np.tile(np.linspace(1, 0, 100, dtype=np.float32), (20, 1))
    left = replace(piece(0, 70, 0), soft_masks=(np.stack([falling] * 2), np.eye(3)))
    right = replace(piece(40, 60, 0), soft_masks=(np.stack([falling[:, ::-1]] * 2), np.eye(3)))
    assert [each.region.box for each in without_overlaps([left, right], (100, 20))] == [(0, 0, 50, 20), (50, 0, 50, 20)]


@pytest.mark.parametrize(("score", "covered", "widths"), [(3, False, [20, 50]), (3, True, [90, 20]), (-3, False, [90])])
def test_a_small_piece_with_bare_belt_around_it_is_an_object_of_its_own(score, covered, widths):
    found = piece(0, 90, score)
    found.region.pixels[:, 50:70] = False
    cover = [piece(50, 20, -3)] * covered
    split = split_loose_pieces([found, *cover], DECODER, 1, DEFAULTS)
    assert [each.region.box[2] for each in split] == widths


@pytest.mark.parametrize(("turn", "count"), [(50, 1), (0, 2)])
def test_the_arms_of_a_bent_part_join_but_pieces_side_by_side_do_not(turn, count):
    first, second = piece(0, 50, 3), piece(60, 50, 3, angle=turn)
    off_axis = replace(second.view, matrix=poses.translation(15, 20) @ first.view.matrix)
    assert len(join_fragments([first, replace(second, view=off_axis)], DECODER, 1, DEFAULTS)) == count
