# The paper's model with the learned branch, cut down to train on a CPU: the whole ResNet-101, under a narrow FPN and
# narrow heads, on small scenes that it sees at half their size. docs/paper.md has its results.
_BASE_: ../mask_rcnn_R_50_FPN.yaml
MODEL:
  WEIGHTS: timm://resnet50.a1_in1k@101
  BACKBONE: {NAME: build_downscaling_resnet_fpn_backbone}
  RESNETS: {DEPTH: 101}
  FPN: {OUT_CHANNELS: 64, NORM: GN}
  ANCHOR_GENERATOR: {SIZES: [[64], [112], [176], [272], [512]]}
  RPN: {IN_FEATURES: [p3, p4, p5, p6, p7], PRE_NMS_TOPK_TRAIN: 300, POST_NMS_TOPK_TRAIN: 200}
  ROI_HEADS: {IN_FEATURES: [p3, p4, p5, p6], BATCH_SIZE_PER_IMAGE: 48}
  ROI_BOX_HEAD: {FC_DIM: 256}
  ROI_MASK_HEAD: {NUM_CONV: 3, CONV_DIM: 64, NORM: GN}
INPUT: {MIN_SIZE_TEST: 0}
DATALOADER: {NUM_WORKERS: 0}
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.02
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 1500
  WARMUP_ITERS: 50
  CHECKPOINT_PERIOD: 500
OCCLUSION_ANOMALY:
  SCENES: {ENABLED: true, CROP_PIXELS: 14600, SIZE: 320}
  ROTATION: {JITTER: 7.5}
  PASTE: {COUNT: [1, 4], DAMAGE: 0.6, BLEMISHES: 0.5, REFLECTIONS: 0.25}
  HEAD: {BRANCH: true, SCORE_CELLS: 8}
  SOLVER: {OPTIMIZER: Muon, RESNET_LR_FACTOR: 0.02, FROZEN_NORM_SHARE: 0.2}
