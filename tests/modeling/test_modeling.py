import pickle

import numpy as np
import pytest
import torch
import torchvision
from conftest import INSTANT, OFFLINE, key_mask
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import instantiate
from detectron2.data.datasets import register_coco_instances
from detectron2.modeling import build_backbone, build_model
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from safetensors.torch import save_file

from occlusion_anomaly import InputError
from occlusion_anomaly.config import DEFAULT_CONFIG, config_file, dump_config, load_config
from occlusion_anomaly.data import RotatePasteMapper, dataset_records
from occlusion_anomaly.data.targets import Layer, build_targets
from occlusion_anomaly.engine.lazy_config import load_lazy_config
from occlusion_anomaly.modeling import UprightHead
from occlusion_anomaly.modeling.weights import timm_weights
from occlusion_anomaly.postprocessing.config import DEFAULTS
from occlusion_anomaly.postprocessing.detections import Detection, mask_nms
from occlusion_anomaly.structures.poses import Pose
from occlusion_anomaly.structures.regions import Region

PARTS = ["OCCLUSION_ANOMALY.PARTS.LENGTHS", [80], "OCCLUSION_ANOMALY.PARTS.WIDTHS", [20]]
PARTS += [
    "OCCLUSION_ANOMALY.PARTS.AREAS",
    [900],
    "OCCLUSION_ANOMALY.PARTS.SYMMETRIES",
    [1],
    "MODEL.ROI_HEADS.NUM_CLASSES",
    1,
]
BRANCH = [*PARTS, "OCCLUSION_ANOMALY.HEAD.BRANCH", True, "OCCLUSION_ANOMALY.CLASS_NAMES", ["key"]]
IMAGE = {"image": torch.zeros(3, 64, 64, dtype=torch.uint8)}


def zoo_shapes():
    """The weights of the model zoo's Mask R-CNN R101-FPN, written out from its published architecture."""
    shapes = {}

    def layer(name, *shape, outputs=None):
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, (outputs or shape[0],)

    def normed(name, *shape):
        shapes[f"backbone.bottom_up.{name}.weight"] = shape
        for key in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"backbone.bottom_up.{name}.norm.{key}"] = shape[:1]

    normed("stem.conv1", 64, 3, 7, 7)
    inputs = 64
    for stage, blocks in zip(range(2, 6), (3, 4, 23, 3), strict=True):
        inner = 2 ** (stage + 4)
        normed(f"res{stage}.0.shortcut", 4 * inner, inputs, 1, 1)
        for block in range(blocks):
            normed(f"res{stage}.{block}.conv1", inner, inputs, 1, 1)
            normed(f"res{stage}.{block}.conv2", inner, inner, 3, 3)
            normed(f"res{stage}.{block}.conv3", 4 * inner, inner, 1, 1)
            inputs = 4 * inner
        layer(f"backbone.fpn_lateral{stage}", 256, inputs, 1, 1)
        layer(f"backbone.fpn_output{stage}", 256, 256, 3, 3)
        layer(f"roi_heads.mask_head.mask_fcn{stage - 1}", 256, 256, 3, 3)
    for name, *shape in (
        ("conv", 256, 256, 3, 3),
        ("objectness_logits", 3, 256, 1, 1),
        ("anchor_deltas", 12, 256, 1, 1),
    ):
        layer(f"proposal_generator.rpn_head.{name}", *shape)
    layer("roi_heads.box_head.fc1", 1024, 12544)
    layer("roi_heads.box_head.fc2", 1024, 1024)
    layer("roi_heads.box_predictor.cls_score", 81, 1024)
    layer("roi_heads.box_predictor.bbox_pred", 320, 1024)
    layer("roi_heads.mask_head.deconv", 256, 256, 2, 2)
    layer("roi_heads.mask_head.predictor", 80, 256, 1, 1)
    return shapes


def shapes_of(model):
    return {key: tuple(value.shape) for key, value in model.state_dict().items()}


def test_the_papers_config_is_the_zoo_checkpoints_shape(tmp_path):
    cfg = load_config(config_file("mask_rcnn_R_101_FPN.yaml"), ["MODEL.DEVICE", "cpu"])
    assert cfg.MODEL.WEIGHTS.endswith("mask_rcnn_R_101_FPN_3x/138205316/model_final_a3ec72.pkl")
    model = build_model(cfg)
    assert shapes_of(model) == zoo_shapes()
    weights = {key: np.zeros(shape, np.float16) for key, shape in zoo_shapes().items()}
    weights["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4))
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps({"model": weights, "__author__": "zoo"}))
    DetectionCheckpointer(model).load(str(tmp_path / "zoo.pkl"))
    assert not any(parameter.any() for parameter in model.parameters())


def test_the_lazy_config_is_the_same_model():
    lazy, cfg = load_lazy_config(config_file("mask_rcnn_R_101_FPN_lazy.py"), ["train.max_iter=7", "rotation.step=30"])
    assert shapes_of(instantiate(lazy.model)) == zoo_shapes()
    assert (cfg.SOLVER.MAX_ITER, lazy.train_mapper.augmentations[2].step) == (7, 30)
    with pytest.raises(InputError, match="max_itr"):
        load_lazy_config(config_file("mask_rcnn_R_101_FPN_lazy.py"), ["train.max_itr=7"])


@pytest.mark.parametrize(("name", "depth"), [("oriented_R_18.yaml", 18), ("mask_rcnn_R_50_FPN.yaml", 50)])
def test_timm_weights_compute_what_torchvision_does(tmp_path, name, depth):
    reference = torchvision.models.get_model(f"resnet{depth}")
    reference(torch.randn(2, 3, 64, 64))  # gives the norms statistics of their own
    save_file(reference.eval().state_dict(), tmp_path / "model.safetensors")
    source = f"timm://{tmp_path}/model.safetensors"
    whole = ["OCCLUSION_ANOMALY.HEAD.BLOCKS", [2, 2, 2], "OCCLUSION_ANOMALY.PROPOSALS.BLOCKS", [2, 2, 2]]
    model = build_model(
        load_config(config_file(name), [*OFFLINE, *PARTS, *whole, "OCCLUSION_ANOMALY.HEAD.WEIGHTS", source])
    )
    DetectionCheckpointer(model.eval()).load(source)
    pixels = torch.randn(1, 3, 64, 64)
    expected = torch.nn.Sequential(*list(reference.children())[:7])(pixels)
    resnet = getattr(model.backbone, "bottom_up", model.backbone)
    assert torch.allclose(resnet(pixels)["res4"], expected, atol=1e-2, rtol=1e-3)
    if depth == 18:
        assert torch.allclose(torch.nn.Sequential(*model.anomaly_head.network.trunk)(pixels), expected, atol=1e-3)


def load_into(cfg, state, tmp_path):
    torch.save({"model": state}, tmp_path / "model.pth")
    model = build_model(cfg)
    DetectionCheckpointer(model).load(str(tmp_path / "model.pth"))
    return model


def test_weights_that_do_not_fit_are_an_error(instant_cfg, tmp_path):
    state = build_model(instant_cfg).state_dict()
    misfits = [
        torchvision.models.resnet18().state_dict(),
        {**state, "roi_heads.box_head.fc1.weight": torch.zeros(3, 3)},
        {**state, "backbone.bottom_up.res4.9.conv1.weight": torch.zeros(3, 3)},
    ]
    for misfit in misfits:
        with pytest.raises(InputError, match="the weights"):
            load_into(instant_cfg, misfit, tmp_path)
    instant_cfg.MODEL.ROI_HEADS.NUM_CLASSES = 5  # fine to train from, not to judge with
    with pytest.raises(InputError, match="NUM_CLASSES"):
        load_into(instant_cfg, state, tmp_path).eval()([IMAGE])


def test_an_object_that_no_good_class_accepts_is_kept_and_anomalous(instant_cfg):
    instant_cfg.merge_from_list(
        ["OCCLUSION_ANOMALY.HEAD.GOOD_CLASSES", [0], "OCCLUSION_ANOMALY.HEAD.OBJECTNESS_THRESH", 0.9]
    )
    rows = [  # left edge, RPN logit, probabilities of the good class, the other class and the background
        (0, 0, [0.9, 0.05, 0.05]),  # accepted
        (0, 9, [0.1, 0.8, 0.1]),  # the same object in another class
        (20, 9, [0.05, 0.05, 0.9]),  # an object of no class
        (40, 0, [0.05, 0.05, 0.9]),  # background
        (60, 0, [0.1, 0.8, 0.1]),  # of a class that is not good
        (80, 0, [0.45, 0.4, 0.15]),  # torn between classes
    ]
    boxes = torch.tensor([[left, 0, left + 10, 10] for left, _, _ in rows], dtype=torch.float32)
    proposals = Instances((10, 100), objectness_logits=torch.tensor([float(row[1]) for row in rows]))
    found = build_model(instant_cfg).roi_heads.select(proposals, boxes, torch.tensor([row[2] for row in rows]))
    anomalous = dict(zip(found.pred_boxes.tensor[:, 0].tolist(), (found.anomaly_scores > 0).tolist(), strict=True))
    assert (len(found), anomalous) == (4, {0: False, 20: True, 60: True, 80: True})


def test_crossing_parts_both_stay_and_duplicates_go():
    def detection(mask, score, category_id=0, accepted=True):
        return Detection(Region(0, 0, mask), category_id, score, {}, 0, accepted=accepted)

    falling = np.eye(40, dtype=bool)
    piece = falling & (np.arange(40) < 10)
    found = [detection(falling, 0.9), detection(falling[::-1], 0.8), detection(falling, 0.7, category_id=1)]
    found += [detection(piece, 0.6), detection(piece, 0.95, category_id=1, accepted=False)]
    assert [each.score for each in mask_nms(found, DEFAULTS)] == [0.9, 0.8]


@pytest.mark.parametrize(
    "kind", ["oriented", "oriented, with false proposals", "unclassified", "branch", "upright on stock"]
)
@pytest.mark.parametrize("empty", [False, True])
def test_every_weight_gets_a_gradient(instant_cfg, kind, empty):
    sample = RotatePasteMapper(instant_cfg)(dataset_records(instant_cfg.DATASETS.TRAIN)[0])
    cfg = instant_cfg
    if kind.startswith("oriented"):
        cfg = load_config(config_file(DEFAULT_CONFIG), [*OFFLINE, *PARTS])
        sample["instances"].gt_classes[:] = 0
    elif kind == "branch":
        cfg.merge_from_list(BRANCH)
        sample["instances"].gt_classes[:] = 0
    elif kind == "upright on stock":
        cfg.MODEL.ROI_HEADS.NAME, cfg.OCCLUSION_ANOMALY.HEAD.NAME = "StandardROIHeads", "UprightHead"
    if empty:
        sample["instances"] = build_targets((128, 128), [])
    model = build_model(cfg)
    if "false proposals" in kind:
        model.proposal_generator.predictor.bias.data += 1
    with EventStorage():
        sum(model([sample]).values()).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.requires_grad)


def test_the_upright_head_judges_a_stock_mask_rcnns_detections(instant_cfg):
    instant_cfg.MODEL.ROI_HEADS.NAME, instant_cfg.OCCLUSION_ANOMALY.HEAD.NAME = "StandardROIHeads", "UprightHead"
    head = build_model(instant_cfg).anomaly_head.eval()
    head.network.predictor.bias.data[:8] = 20  # the whole crop is the part
    diagonal = (torch.eye(28) + torch.eye(28).roll(1, 0).tril() + torch.eye(28).roll(1, 1).triu())[None, None]
    boxes = Boxes(torch.tensor([[60.0, 60, 140, 140]]))
    found = Instances(
        (200, 200), pred_boxes=boxes, pred_masks=diagonal, scores=torch.ones(1), pred_classes=torch.tensor([1])
    )
    with torch.no_grad():
        (detection,) = head.detect(np.zeros((200, 200, 3), np.uint8), found, (400, 400), DEFAULTS)
    x, y, width, height = detection.region.box
    assert (detection.angle % 180, x + width / 2, y + height / 2) == pytest.approx((135, 200, 200), abs=1.5)
    assert detection.category_id == 1


@pytest.mark.parametrize(("saved", "cells"), [("", 4), (", SCORE_CELLS: 12", 12)])
def test_a_config_saved_without_score_cells_keeps_the_score_that_its_threshold_was_set_on(tmp_path, saved, cells):
    (tmp_path / "config.yaml").write_text(f"OCCLUSION_ANOMALY: {{HEAD: {{NAME: UprightHead{saved}}}}}")
    head = UprightHead(load_config(tmp_path / "config.yaml", with_bases=False)).eval().requires_grad_(False)
    crops = np.random.randint(256, size=(1, 96, 192, 3), dtype=np.uint8)
    outputs = head.predict(crops, np.zeros((1, 1, 24, 48), np.float32))
    assert outputs.anomaly_scores[0] == pytest.approx(np.sort(outputs.defects.ravel())[-cells:].mean(), abs=1e-6)


def test_a_saved_config_reads_back_and_runs_no_code(tmp_path):
    cfg = load_config(config_file(DEFAULT_CONFIG), PARTS)
    (tmp_path / "config.yaml").write_text(dump_config(cfg))
    assert load_config(tmp_path / "config.yaml") == cfg
    (tmp_path / "config.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    with pytest.raises(InputError, match="not a valid config"):
        load_config(tmp_path / "config.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", ["INPUT.FORMAT", "MODEL.BACKBONE.NAME", "OCCLUSION_ANOMALY.HEAD.NAME"])
def test_a_misspelt_name_is_refused_with_the_choices(key):
    with pytest.raises(InputError, match=f"{key} must be one of .* not 'rgb'"):
        load_config(config_file(DEFAULT_CONFIG), [key, "rgb"])


def test_an_oriented_checkpoint_of_other_classes_loads_for_training_only(tmp_path):
    cfg = load_config(config_file(DEFAULT_CONFIG), [*OFFLINE, *PARTS])
    state, parts = build_model(cfg).state_dict(), cfg.OCCLUSION_ANOMALY.PARTS
    for key in ("LENGTHS", "WIDTHS", "AREAS", "SYMMETRIES"):
        parts[key] = parts[key] * 2
    cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE = 2, (96, 96)
    model = load_into(cfg, state, tmp_path)
    assert model.proposal_generator.tower.weight.equal(state["proposal_generator.tower.weight"])
    with pytest.raises(InputError, match="NUM_CLASSES"):
        model.eval()([IMAGE])


def test_classes_are_named_by_a_registered_dataset_that_was_never_read(coco_file):
    register_coco_instances("never_read", {}, str(coco_file), str(coco_file.parent))
    cfg = load_config(INSTANT, [*OFFLINE, "DATASETS.TRAIN", ["never_read"], "MODEL.ROI_HEADS.NUM_CLASSES", 2])
    assert build_model(cfg).categories == ["key", "block"]


def test_a_post_processing_key_out_of_range_is_refused(instant_cfg):
    instant_cfg.OCCLUSION_ANOMALY.POSTPROCESSING.MAX_CLAIMED = 55.0
    with pytest.raises(InputError, match="max_claimed"):
        build_model(instant_cfg)


@pytest.fixture
def branch(instant_cfg):
    instant_cfg.merge_from_list(BRANCH)
    return build_model(instant_cfg).anomaly_head.branch.eval().requires_grad_(False)


def test_two_parts_in_one_box_get_a_pose_each(branch):
    layers = [Layer(Region(0, 0, key_mask(angle)), Pose(80, 80, angle, 80), 0) for angle in (45, 135)]
    maps = branch.votes._targets(build_targets((160, 160), [], layers), 40, 40)
    maps[0] = maps[0].logit(1e-3)
    found = branch.votes.poses(maps.numpy(), (40, 40, 120, 120), 0, 3)
    assert found[np.argsort(found[:, 2])] == pytest.approx(np.array([[80, 80, 45, 80], [80, 80, 135, 80]]), abs=0.1)


def test_the_rotated_roi_of_the_features_lies_on_that_of_the_pixels(branch):
    pose, branch.lateral = np.array([[150.0, 140, 35, 160]]), torch.nn.Identity()
    y, x = np.mgrid[2:320:4, 2:320:4]
    pooled = branch._pooled(torch.tensor(np.array([[x, y]]), dtype=torch.float32), [pose])
    corner = branch.cropper.matrices(pose)[0] @ (4, 4, 1)
    assert pooled[0, :, 0, 0].tolist() == pytest.approx(corner[:2], abs=0.1)


@pytest.mark.parametrize("name", ["mask_rcnn_R_101_FPN.yaml", "mask_rcnn_R_50_FPN_upright.yaml"])
def test_the_rcnn_configs_keep_boxes_that_overlap_by_95_percent_and_more_than_100(name):
    cfg = load_config(config_file(name))
    boxes = torch.tensor([[200.0 * i, 0, 200 * i + width, 100] for i in range(150) for width in (100, 95)])
    limits = cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
    scores = torch.tensor([[0.9, 0.1]] * 300)
    assert len(fast_rcnn_inference_single_image(boxes, scores, (100, 30_000), 0.5, *limits)[0]) == 300


def test_a_list_of_detections_that_is_cut_off_is_an_error(instant_cfg):
    instant_cfg.TEST.DETECTIONS_PER_IMAGE = 2
    model = build_model(instant_cfg).eval()
    model.roi_heads.box_predictor.cls_score.bias.data[0] = 30
    with pytest.raises(InputError, match="DETECTIONS_PER_IMAGE"):
        model([{"image": torch.randint(256, (3, 64, 64), dtype=torch.uint8)}])


def test_a_deepened_resnet_computes_what_the_shallow_one_does_and_its_new_blocks_can_learn(tmp_path):
    reference = torchvision.models.resnet50().eval()
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    resnet = build_backbone(load_config(config_file("paper/mask_rcnn.yaml"))).bottom_up
    resnet.load_state_dict(timm_weights(f"timm://{tmp_path}@101"), strict=False)
    pixels = torch.randn(1, 3, 64, 64)
    expected, actual = (
        torch.nn.Sequential(*list(reference.children())[:7])(pixels),
        resnet(pixels.repeat_interleave(2, 2).repeat_interleave(2, 3))["res4"],
    )
    assert torch.allclose(actual, expected, atol=1e-2, rtol=1e-3)
    actual.sum().backward()
    assert resnet.res4[22].conv3.weight.grad.any()
