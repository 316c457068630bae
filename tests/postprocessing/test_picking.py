import json

import numpy as np
import pytest
from conftest import SAMPLE, results_in

from occlusion_anomaly.evaluation.matching import overlaps
from occlusion_anomaly.io.rle import decode_mask
from occlusion_anomaly.postprocessing.picking import with_pick_order
from occlusion_anomaly.structures.matching import match
from occlusion_anomaly.structures.parts import Part, UprightView
from occlusion_anomaly.structures.regions import Region


def pile_of(masks):
    """Each lies on those before it."""
    parts = []
    for index, whole in enumerate(masks):
        visible = whole & ~np.any([np.zeros_like(whole), *masks[index + 1 :]], 0)
        view = UprightView(np.eye(3), (100, 100), np.zeros((25, 25)), whole.astype(np.float32))
        about = ("good", 0.0, None, "bar", 0, 0.9, 0.0, visible.sum() / whole.sum())
        parts.append(Part(*about, Region(0, 0, visible).tight(), (100, 100), view))
    return parts


@pytest.mark.parametrize("seed", range(10))
def test_a_part_is_picked_after_those_that_lie_on_it_and_deep_inside_its_mask(seed):
    random, masks = np.random.default_rng(seed), np.zeros((5, 100, 100), bool)
    for index, (mask, start) in enumerate(zip(masks, 10 + 16 * random.permutation(5), strict=True)):
        (mask.T if index % 2 else mask)[start : start + 10, 5:95] = True
    parts = with_pick_order(pile_of(masks), mm_per_pixel=0.5)
    for index, part in enumerate(parts):
        assert list(part.covered_by) == [other for other in range(index + 1, 5) if (other - index) % 2]
        assert part.pick_order == 4 - index
        x, y = part.pick_point
        assert part.mask[y - 4 : y + 5, x - 4 : x + 5].all()
        assert part.pick_point_mm == [(x + 0.5) / 2, (y + 0.5) / 2]


def test_the_samples_pick_points_lie_on_their_own_forks(demo):
    truth, hits, first = json.loads((SAMPLE / "piles/labels.json").read_text()), [], []
    for about, image in zip(truth["images"], results_in(demo)["images"], strict=True):
        labels = [each for each in truth["annotations"] if each["image_id"] == about["id"]]
        masks = ([each["segmentation"] for each in own] for own in (labels, image["parts"]))
        for row, column in match(overlaps(*masks)).items():
            x, y = image["parts"][column]["pick_point"]
            hits.append(decode_mask(labels[row]["segmentation"], 640, 640)[y, x])
            first += [labels[row]["visible_fraction"]] * (image["parts"][column]["pick_order"] == 0)
        assert image["ok"] is False
    assert np.mean(hits) >= 0.95
    assert sum(each >= 0.9 for each in first) >= 11
