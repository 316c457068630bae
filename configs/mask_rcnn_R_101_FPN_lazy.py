"""The paper's model as a LazyConfig. Every argument of every object can be overridden on the command line:

python tools/train_net.py --config-file configs/mask_rcnn_R_101_FPN_lazy.py \\
    --train-data train.json --test-data val.json train.max_iter=2000 rotation.step=30
"""

from detectron2 import modeling as d2
from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from detectron2.layers import ShapeSpec
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone import BasicStem
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNConvFCHead, FastRCNNOutputLayers, MaskRCNNConvUpsampleHead
from detectron2.solver import WarmupParamScheduler, get_default_optimizer_params
from fvcore.common.param_scheduler import MultiStepParamScheduler
from torch.optim import SGD

from occlusion_anomaly import data
from occlusion_anomaly.modeling import OcclusionAnomalyRCNN, UnclassifiedHead, UnclassifiedROIHeads

train = {
    "init_checkpoint": "detectron2://COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x/138205316/model_final_a3ec72.pkl",
    "output_dir": "output",
    "device": "cuda",  # the CPU where there is no CUDA
    "amp": True,
    "seed": -1,
    "max_iter": 9000,
    "batch_size": 8,
    "num_workers": 4,
    "checkpoint_period": 1000,
    "eval_period": 0,
}

# Registered names or paths. The number of classes is set from the training data.
datasets = {"train": ["coco_2017_train_with_fork"], "test": ["coco_2017_val_with_fork"]}

_stages, _levels = [f"res{i}" for i in range(2, 6)], [f"p{i}" for i in range(2, 7)]
_strides = [2**i for i in range(2, 7)]


def _pooler(size: int) -> object:
    scales = [1 / stride for stride in _strides[:4]]
    return L(ROIPooler)(output_size=size, scales=scales, sampling_ratio=0, pooler_type="ROIAlignV2")


_resnet = L(d2.ResNet)(
    stem=L(BasicStem)(norm="FrozenBN"),
    stages=L(d2.ResNet.make_default_stages)(depth=101, stride_in_1x1=True, norm="FrozenBN"),
    out_features=_stages,
    freeze_at=2,
)
_rpn = L(RPN)(
    in_features=_levels,
    head=L(StandardRPNHead)(in_channels=256, num_anchors=3),
    anchor_generator=L(DefaultAnchorGenerator)(
        sizes=[[8 * stride] for stride in _strides], aspect_ratios=[0.5, 1.0, 2.0], strides=_strides, offset=0.0
    ),
    anchor_matcher=L(Matcher)(thresholds=[0.3, 0.7], labels=[0, -1, 1], allow_low_quality_matches=True),
    box2box_transform=L(Box2BoxTransform)(weights=[1.0] * 4),
    batch_size_per_image=256,
    positive_fraction=0.5,
    pre_nms_topk=[2000, 2000],
    post_nms_topk=[1000, 2000],
)
_roi_heads = L(UnclassifiedROIHeads)(
    objectness_thresh=0.9,
    good_classes=[],
    num_classes=80,
    batch_size_per_image=512,
    positive_fraction=0.25,
    proposal_matcher=L(Matcher)(thresholds=[0.5], labels=[0, 1]),
    box_in_features=_levels[:4],
    box_pooler=_pooler(7),
    box_head=L(FastRCNNConvFCHead)(
        input_shape=L(ShapeSpec)(channels=256, height=7, width=7), conv_dims=[], fc_dims=[1024] * 2
    ),
    box_predictor=L(FastRCNNOutputLayers)(
        input_shape=1024,
        num_classes="${..num_classes}",
        box2box_transform=L(Box2BoxTransform)(weights=[10, 10, 5, 5]),
        test_score_thresh=0.5,
        test_nms_thresh=0.98,
        test_topk_per_image=2000,
    ),
    mask_in_features=_levels[:4],
    mask_pooler=_pooler(14),
    mask_head=L(MaskRCNNConvUpsampleHead)(
        input_shape=L(ShapeSpec)(channels=256, height=14, width=14), num_classes="${..num_classes}", conv_dims=[256] * 5
    ),
)
model = L(OcclusionAnomalyRCNN)(
    backbone=L(d2.FPN)(bottom_up=_resnet, in_features=_stages, out_channels=256, top_block=L(LastLevelMaxPool)()),
    proposal_generator=_rpn,
    roi_heads=_roi_heads,
    anomaly_head=L(UnclassifiedHead)(),
    pixel_mean=[103.53, 116.28, 123.675],
    pixel_std=[1.0] * 3,
    threshold=0.0,
    categories=[],  # set from the training data
)

resize = L(T.ResizeShortestEdge)(short_edge_length=[640, 800], max_size=1333)
rotation = L(data.StepRotation)(step=15.0, jitter=0.0)
paste = L(data.RandomPaste)(
    draw_cutout=L(data.DonorPool)(records=L(data.dataset_records)(names="${datasets.train}"), short_side=720),
    count=[0, 3],
    rotation="${rotation}",
    damage_share=0.3,
)
train_mapper = L(data.RotatePasteMapper)(
    augmentations=["${resize}", L(T.RandomFlip)(), "${rotation}"], paste="${paste}", image_format="BGR"
)
test_mapper = L(data.InferenceMapper)(
    augmentations=[L(T.ResizeShortestEdge)(short_edge_length=800, max_size=1333)],
    image_format="${train_mapper.image_format}",
)

optimizer = L(SGD)(
    params=L(get_default_optimizer_params)(weight_decay_norm=0.0), lr=0.005, momentum=0.9, weight_decay=1e-4
)
# Both count in shares of train.max_iter.
lr_multiplier = L(WarmupParamScheduler)(
    scheduler=L(MultiStepParamScheduler)(values=[1.0, 0.1, 0.01], milestones=[6, 8, 9]),
    warmup_factor=0.001,
    warmup_length=1 / 18,
)
