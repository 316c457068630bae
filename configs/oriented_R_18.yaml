# Oriented proposals and the upright head, on piles pasted from good parts.
# The scale, the crop's size and the number of classes are measured from the training photos.
VERSION: 2
MODEL:
  META_ARCHITECTURE: OcclusionAnomalyRCNN
  WEIGHTS: timm://resnet18.a1_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_shallow_resnet_backbone
  PROPOSAL_GENERATOR:
    NAME: OrientedProposalGenerator
  ROI_HEADS:
    NAME: ""
    SCORE_THRESH_TEST: 0.25
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 0
DATALOADER:
  NUM_WORKERS: 0
  FILTER_EMPTY_ANNOTATIONS: false
TEST:
  DETECTIONS_PER_IMAGE: 1000
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.02
  # For tools/train_net.py. `fit` has a schedule of its own, which follows the clock.
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 3000
  WARMUP_ITERS: 90
OCCLUSION_ANOMALY:
  SCENES:
    ENABLED: true
  ROTATION:
    ENABLED: true
    JITTER: 7.5
  PASTE:
    ENABLED: true
    COUNT: [1, 8]
    CONTACT: 0.35
    DAMAGE: 0.6
    BLEMISHES: 0.5
    REFLECTIONS: 0.25
    FOREIGN: 0.3
  HEAD:
    NAME: UprightHead
    SCORE_CELLS: 12
  SOLVER:
    OPTIMIZER: Muon
    FROZEN_NORM_SHARE: 0.2
