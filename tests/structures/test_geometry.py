import math

import numpy as np
import pytest
import torch
from conftest import iou, key_mask, rle
from detectron2.data import transforms as T

from occlusion_anomaly import InputError
from occlusion_anomaly.data import Rotation, StepRotation
from occlusion_anomaly.structures import poses
from occlusion_anomaly.structures.regions import Region, RegionList


def equation_1(w, h, x, y, degrees):
    sin, cos = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    return (h - y) * sin + (w - x) * cos + x, (h - y) * cos - (w - x) * sin + y


@pytest.mark.parametrize("angle", range(0, 360, 15))
def test_points_and_pixels_turn_by_the_papers_equation(angle):
    transform = Rotation((101, 80), angle)
    points = np.random.uniform(0, 80, (20, 2))
    assert np.allclose(transform.apply_coords(points), [equation_1(*p, 50.5, 40, angle) for p in points])
    assert np.allclose(transform.inverse().apply_coords(transform.apply_coords(points)), points)

    image = np.zeros((80, 101), np.float32)
    image[18:23, 68:73] = 1
    turned = transform.apply_image(image)
    rows, columns = np.indices(turned.shape) + 0.5
    centroid = (turned * columns).sum() / turned.sum(), (turned * rows).sum() / turned.sum()
    assert centroid == pytest.approx(equation_1(70.5, 20.5, 50.5, 40, angle), abs=0.1)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_a_quarter_turn_is_exact_and_keeps_the_masks_type(dtype):
    mask = np.random.randint(2, size=(7, 12)).astype(dtype)
    turned = Rotation((12, 7), 90, (7, 12)).apply_segmentation(mask)
    assert turned.dtype == dtype
    assert np.array_equal(turned, np.rot90(mask))


def test_corners_take_the_colour_of_the_rim():
    image = np.full((40, 40, 3), (10, 200, 30), np.uint8)
    assert (Rotation((40, 40), 45).apply_image(image) == (10, 200, 30)).all()


def test_angles_are_all_the_steps_and_nothing_between():
    assert {StepRotation().draw_angle() for _ in range(1000)} == set(range(0, 360, 15))
    off_step = [(StepRotation(90, jitter=5).draw_angle() + 45) % 90 - 45 for _ in range(300)]
    assert 4 < np.abs(off_step).max() <= 5
    with pytest.raises(InputError, match="step"):
        StepRotation(0)


def test_expanding_keeps_every_pixel_at_its_size():
    for _ in range(10):
        inputs = T.AugInput(np.zeros((60, 90, 3), np.uint8), sem_seg=np.ones((60, 90), np.uint8))
        StepRotation(expand=True)(inputs)
        assert inputs.sem_seg.sum() == pytest.approx(5400, rel=0.01)


def test_regions_agree_with_whole_arrays_and_pycocotools():
    for _ in range(300):
        width, height = np.random.randint(1, 9, 2).tolist()
        regions, arrays = [], []
        for _ in range(2):
            x, y, w, h = *np.random.randint(-5, 10, 2).tolist(), *np.random.randint(0, 12, 2).tolist()
            regions.append(Region(x, y, np.random.rand(h, w) < np.random.choice([0.5, 1])))
            arrays.append(np.zeros((50, 50), bool))
            arrays[-1][10 + y : 10 + y + h, 10 + x : 10 + x + w] = regions[-1].pixels
        assert regions[0].shared_area(regions[1]) == (arrays[0] & arrays[1]).sum()
        assert regions[0].rle(width, height) == rle(arrays[0][10 : 10 + height, 10 : 10 + width])
        assert np.array_equal(regions[0].tight().within((-10, -10, 50, 50)), arrays[0])


@pytest.mark.parametrize(
    ("index", "expected"),
    [(torch.tensor([2]), [2]), (torch.tensor([True, False, True]), [0, 2]), (slice(1), [0]), (torch.tensor([]), [])],
)
def test_a_region_list_indexes_like_a_tensor(index, expected):
    regions = RegionList(Region(x, 0, np.ones((1, 1), bool)) for x in range(3))
    assert [region.x for region in regions[index]] == expected


@pytest.mark.parametrize("angle", [0, 40, 135, 200, 310])
def test_the_crop_at_a_masks_pose_is_the_same_at_any_angle(angle):
    def upright(mask):
        matrix = poses.crop_to_image(poses.pose_of_mask(mask), (128, 64), 100)
        return poses.warp(mask.astype(np.float32), np.linalg.inv(matrix), (128, 64)) > 0.5

    assert iou(upright(key_mask(angle)), upright(key_mask())) > 0.8
