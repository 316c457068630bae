from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from conftest import OFFLINE, iou, key_mask, photo
from detectron2.data import DatasetCatalog
from detectron2.data import transforms as T
from detectron2.data.datasets import register_coco_instances

from occlusion_anomaly import InputError
from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, load_config
from occlusion_anomaly.data import Paste, RandomPaste, RotatePasteMapper, SceneMapper, StepRotation, dataset_records
from occlusion_anomaly.data.extraction.cutouts import lift, upright
from occlusion_anomaly.data.synthesis.defect_canvas import DefectCanvas
from occlusion_anomaly.data.synthesis.defects import KINDS, add_defect, bend
from occlusion_anomaly.data.synthesis.hole_defects import bores, crush, misdrill, plug
from occlusion_anomaly.data.synthesis.paste import Shadow, place
from occlusion_anomaly.data.synthesis.variation import Variation, blemished, measure_variation, reshaped
from occlusion_anomaly.data.targets import build_targets
from occlusion_anomaly.engine.fit.preparation import prepare
from occlusion_anomaly.structures.parts import REASONS
from occlusion_anomaly.structures.poses import Pose
from occlusion_anomaly.structures.regions import Region, distance_to

FRAME = (0, 0, 160, 160)


def key_cutout(colour=(40, 150, 210), category_id=0):
    mask = key_mask()
    image = np.where(mask[..., None], colour, 0).astype(np.uint8)
    return upright(lift(image, Region(0, 0, mask).tight()), Pose(80.5, 80.5, 0, 100), category_id, False)


def assert_tight_boxes(instances):
    assert torch.equal(instances.gt_boxes.tensor, instances.gt_masks.get_bounding_boxes().tensor)


@pytest.mark.parametrize("seed", range(12))
def test_pasted_labels_match_the_pixels(seed):
    """Each part has a colour channel of its own, so the picture itself says who is on top."""
    np.random.seed(seed)
    cutouts = iter([key_cutout(colour, index) for index, colour in enumerate(255 * np.eye(3))])
    augmentation = RandomPaste(draw_cutout=lambda: next(cutouts), count=(3, 3), rotation=StepRotation(), shading=0)
    image = np.zeros((110, 130, 3), np.uint8)
    paste = Paste(augmentation.get_transform(image).layers, [[]] * 3)
    instances, pixels = build_targets((130, 110), paste.layers), paste.apply_image(image)
    assert len(instances)
    assert_tight_boxes(instances)
    assert instances.gt_masks.tensor.sum(0).max() == 1
    for channel, mask, fraction in zip(
        instances.gt_classes, instances.gt_masks.tensor.numpy(), instances.gt_visible_fractions, strict=True
    ):
        assert mask[pixels[..., channel] > 160].all()
        assert (pixels[..., channel][mask] > 0).mean() > 0.99
        assert iou(mask, pixels[..., channel] > 127) > 0.9
        assert fraction == pytest.approx(mask.sum() / paste.layers[channel].whole.area)
    assert not paste.apply_segmentation(np.ones((110, 130), np.uint8))[instances.gt_masks.tensor.any(0)].any()


@pytest.mark.parametrize("angle", [0, 15, 100, 255])
def test_a_placed_part_lies_at_its_pose(angle):
    layer = place(key_cutout(), (70.5, 90.5), angle)
    assert layer.pose == (70.5, 90.5, angle, 100)
    assert iou(layer.whole.within(FRAME), key_mask(angle, (70, 90))) > 0.97


def test_what_the_frame_cuts_off_counts_as_not_visible():
    instances = build_targets((80, 160), [place(key_cutout(), (80.5, 80.5), 0)])
    assert instances.gt_visible_fractions[0] == pytest.approx(key_mask()[:, :80].sum() / key_mask().sum(), abs=0.01)
    assert np.count_nonzero(instances.gt_target_masks.regions[0].pixels[..., 1]) == key_mask().sum()


def test_a_covered_defect_is_no_target():
    defect = np.zeros(key_cutout().region.pixels.shape[:2], np.uint8)
    defect[15:20, 50:55] = 255
    below = place(replace(key_cutout(), defective=True, defect=defect), (80.5, 80.5), 0)
    assert build_targets((160, 160), [below]).gt_defect_shown.tolist() == [1]
    covered = build_targets((160, 160), [below, place(key_cutout(), (80.5, 80.5), 90)])
    assert covered.gt_defective.tolist() == [False, True]
    assert covered.gt_defect_shown.tolist() == [0, 0]


def test_a_shadow_darkens_beside_the_part_only():
    layer = place(key_cutout(), (80.5, 80.5), 0)
    image = Paste([layer], [[Shadow(0.5, 2, (0, 6))]]).apply_image(np.full((160, 160, 3), 200, np.uint8))
    assert image[87, 90, 0] == pytest.approx(105, abs=8)
    assert image[70, 90, 0] == image[150, 5, 0] == 200


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_damage_is_marked_where_the_part_changed(kind):
    mask = key_mask()
    stripes = photo(mask) + (np.arange(160) // 4 % 2 * 40).astype(np.uint8)[:, None]
    cutout = upright(lift(stripes, Region(0, 0, mask).tight()), Pose(80.5, 80.5, 0, 100), 0, False)
    box, before = (-100, -100, 200, 200), cutout.region.pixels.copy()
    results = [result for result in (add_defect(cutout, kind) for _ in range(15)) if result.defective]
    assert len(results) >= 10
    assert np.array_equal(cutout.region.pixels, before)
    for result in results:
        old, new = (each.region.within(box).astype(float) for each in (cutout, result))
        changed = np.abs(new[..., :3] * new[..., 3:] - old[..., :3] * old[..., 3:]).max(2) > 8 * 255
        marked = Region(result.region.x, result.region.y, result.defect).within(box) > 0
        assert (changed & marked).sum() >= 8
        assert cv2.dilate(changed.astype(np.uint8), np.ones((5, 5)))[marked].mean() > 0.95


def test_a_bent_part_still_lies_along_its_pose():
    mask = np.zeros((160, 160), bool)
    mask[76:85, 20:141] = True
    rod = upright(lift(photo(mask), Region(0, 0, mask).tight()), Pose(80.5, 80.5, 0, 120), 0, False)
    sags = []
    for _ in range(20):
        region = add_defect(rod, bend).region
        y, x = np.add(np.argwhere(region.pixels[..., 3] > 127), (region.y + 0.5, region.x + 0.5)).T
        assert np.polyfit(x, y, 1) == pytest.approx([0, 0], abs=0.6)
        assert abs(np.polyfit(x, y, 1)[0]) < 0.02
        sags.append(np.ptp(y) - 8)
    assert np.median(sags) > 6


def test_a_part_gives_way_where_it_is_thinnest():
    mask = np.zeros((160, 160), bool)
    mask[65:95, 20:60] = mask[65:95, 100:140] = mask[78:82, 60:100] = True
    canvas = DefectCanvas(upright(lift(photo(mask), Region(0, 0, mask).tight()), Pose(80, 80, 0, 120), 0, False))
    for _ in range(5):
        assert canvas.beyond(0.2, 0.5, 0.8, crosswise=3)[1] == pytest.approx(canvas.points.mean(0), abs=3)


def disc(radius, x=0):
    mask = cv2.circle(np.zeros((160, 160), np.uint8), (80 + x, 80), radius, 1, -1) > 0
    return upright(lift(photo(mask), Region(0, 0, mask).tight()), Pose(80.5, 80.5, 0, 100), 0, False)


def ring(bore):
    mask = cv2.circle(cv2.circle(np.zeros((160, 160), np.uint8), (80, 80), 50, 1, -1), (80, 80), bore, 0, -1) > 0
    return upright(lift(photo(mask), Region(0, 0, mask).tight()), Pose(80.5, 80.5, 0, 100), 0, False)


def ellipses(cutout):
    """(x, y, shorter axis, longer axis) of each outline, the outer one first."""
    mask = cutout.region.within((-80, -80, 160, 160))[..., 3] > 127
    outlines = cv2.findContours(mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)[0]
    return np.array([(*centre, *axes) for centre, axes, _ in map(cv2.fitEllipse, outlines)])


@pytest.mark.parametrize("seed", range(8))
def test_a_bore_is_left_out_or_misplaced_and_a_ring_is_crushed(seed):
    np.random.seed(seed)
    good = ring(np.random.randint(18, 30))
    (outside, inside), plugged = ellipses(good), add_defect(good, plug)
    assert ellipses(plugged) == pytest.approx(outside[None], abs=0.5)
    assert plugged.region.within((0, 0, 1, 1))[0, 0] == pytest.approx((40, 150, 210, 255), abs=6)
    misdrilled = ellipses(add_defect(good, misdrill))
    assert misdrilled[0] == pytest.approx(outside, abs=1.5)
    assert np.linalg.norm(misdrilled[1] - inside) > 2.5
    shorter, longer = ellipses(add_defect(good, crush))[0, 2:]
    assert shorter < 95 < 105 < longer


def test_only_a_part_with_a_bore_gets_its_kinds_of_damage():
    slotted = np.ones((40, 60), bool)
    slotted[18:22, 10:50] = False
    assert not bores(slotted)
    assert 2 <= sum(add_defect(ring(25)).region.within((-2, -2, 4, 4))[..., 3].all() for _ in range(100)) <= 20
    assert not add_defect(ring(8), crush).defective


def test_ordinary_piles_hold_only_good_parts():
    harsh = RandomPaste(draw_cutout=key_cutout, count=(3, 3), damage_share=1, foreign_share=1)
    layers = harsh.ordinary().get_transform(np.zeros((200, 200, 3), np.uint8)).layers
    assert [(layer.category_id, layer.defective) for layer in layers] == [(0, False)] * 3


def test_only_parts_that_vary_by_nature_are_reshaped():
    assert measure_variation([disc(49), disc(51)]).outline == pytest.approx(0.02, abs=0.003)
    two_sided = [disc(40, x) for x in (-10, 10) * 4]
    assert reshaped(two_sided[0], measure_variation(two_sided)) is two_sided[0]
    box = (-80, -80, 160, 160)
    masks = [
        each.region.within(box)[..., 3] > 127
        for each in (disc(50), *(reshaped(disc(50), Variation(0.03, 0)) for _ in range(20)))
    ]
    overlaps = [iou(masks[0], mask) for mask in masks[1:]]
    assert min(overlaps) > 0.8
    assert np.mean(overlaps) < 0.98


@pytest.mark.parametrize("dusty", [False, True])
def test_a_blemish_keeps_the_outline_and_adds_dust_only_where_the_part_has_some(dusty):
    plain, counts = disc(50), []
    plain.region.pixels[..., :3] = 150
    plain.region.pixels[30:32, 30:32, :3] = 30 if dusty else 150
    for _ in range(40):
        marked = blemished(plain)
        change = cv2.absdiff(marked.region.pixels, plain.region.pixels)
        assert not marked.defective
        assert not change[..., 3].any()
        counts.append(np.count_nonzero(change.max(2) > 40))
    assert (0 < max(counts) <= 16) if dusty else not any(counts)


def test_scenes_have_empty_belts_cut_parts_and_damage(good_keys):
    options = ["OCCLUSION_ANOMALY.SCENES.CROP_PIXELS", 3000, "OCCLUSION_ANOMALY.SCENES.SIZE", 128]
    cfg = load_config(config_file(DEFAULT_CONFIG), [*OFFLINE, *options, "OCCLUSION_ANOMALY.SCENES.EMPTY", 0.2])
    mapper = SceneMapper(cfg, prepare(good_keys, cfg)[1])
    scenes = [mapper({}) for _ in range(50)]
    empty = [scene["image"].float().mean() for scene in scenes if not len(scene["instances"])]
    assert 3 <= len(empty) <= 20
    assert np.mean(empty) == pytest.approx(90, abs=12)  # the photos' own floor
    assert 0.45 < torch.cat([scene["instances"].gt_defective for scene in scenes]).float().mean() < 0.75
    assert any(scene["instances"].gt_masks.tensor[:, 0].any() for scene in scenes)
    for scene in scenes:
        assert_tight_boxes(scene["instances"])


def test_rotated_labels_follow_the_pixels_for_rle_and_polygons(instant_cfg):
    mapper = RotatePasteMapper(augmentations=[T.Resize((200, 200)), T.RandomFlip(), StepRotation(expand=True)])
    record = dataset_records(instant_cfg.DATASETS.TRAIN)[0]
    for _ in range(12):
        sample = mapper(record)
        blue, _, red = sample["image"].numpy()
        masks = dict(zip(sample["instances"].gt_classes.tolist(), sample["instances"].gt_masks.tensor, strict=True))
        assert iou(masks[0].numpy(), red > 150) > 0.92
        assert iou(masks[1].numpy(), blue > 145) > 0.92
        assert_tight_boxes(sample["instances"])


@pytest.mark.parametrize("rotation", [False, True])
@pytest.mark.parametrize("paste", [False, True])
def test_each_augmentation_alone_with_crowds_and_empty_images(instant_cfg, rotation, paste):
    node = instant_cfg.OCCLUSION_ANOMALY
    node.ROTATION.ENABLED, node.PASTE.ENABLED, node.PASTE.COUNT = rotation, paste, (1, 1)
    mapper, records = RotatePasteMapper(instant_cfg), dataset_records(instant_cfg.DATASETS.TRAIN)
    assert len(mapper(records[4])["instances"]) == paste
    if not paste:
        assert mapper(records[3])["instances"].gt_classes.tolist() == [0]  # not the crowd
        angles = {round(float(mapper(records[0])["instances"].gt_poses[-1, 2])) for _ in range(20)}
        assert (len(angles) > 2) == rotation


def test_labelled_defects_survive_stock_registration_and_paste(instant_cfg, coco_file):
    register_coco_instances("stock_keys", {}, str(coco_file), str(coco_file.parent))
    instant_cfg.DATASETS.TRAIN, instant_cfg.OCCLUSION_ANOMALY.PASTE.COUNT = ("stock_keys",), (0, 0)
    mapper = RotatePasteMapper(instant_cfg)
    instances = mapper(DatasetCatalog.get("stock_keys")[1])["instances"]
    assert instances.gt_defective[instances.gt_classes == 0].tolist() == [True]
    keys = [cutout for cutout in (mapper.paste.draw_cutout() for _ in range(60)) if cutout.category_id == 0]
    assert {(cutout.length < 70, cutout.defective) for cutout in keys} == {(True, True), (False, False)}


@pytest.mark.parametrize("seed", range(6))
def test_parts_side_by_side_touch_without_covering_each_other_and_share_a_tone(seed):
    np.random.seed(seed)
    tones = iter(np.outer((1, 0.7, 0.8, 1.2, 0.9), (40, 150, 200)))
    paste = RandomPaste(
        draw_cutout=lambda: key_cutout(next(tones)), count=(5, 5), rotation=StepRotation(), shading=0, contact_share=1
    )
    layers = paste.get_transform(np.zeros((400, 400, 3), np.uint8)).layers
    masks = [layer.whole.within((-400, -400, 1200, 1200)) for layer in layers]
    for index in range(1, 5):
        others = np.any(masks[:index], axis=0)
        assert (masks[index] & others).sum() <= 0.06 * masks[index].sum()
        assert distance_to(others)[masks[index]].min() < 5
        assert np.median(layers[index].pixels[layers[index].whole.pixels, 1]) == pytest.approx(150, abs=3)


def test_only_the_listed_kinds_of_defect_are_drawn(good_keys):
    paste = ["OCCLUSION_ANOMALY.PASTE.DAMAGE", 1.0, "OCCLUSION_ANOMALY.PASTE.DEFECTS", ["stain"]]
    cfg = load_config(config_file(DEFAULT_CONFIG), [*OFFLINE, *paste])
    library = prepare(good_keys, cfg)[1]
    reasons = torch.cat([SceneMapper(cfg, library)({})["instances"].gt_reasons for _ in range(3)])
    assert set(reasons.tolist()) == {REASONS.index("surface")}
    cfg.OCCLUSION_ANOMALY.PASTE.DEFECTS = ["rust"]
    with pytest.raises(InputError, match="rust"):
        SceneMapper(cfg, library)
