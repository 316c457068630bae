# Mask R-CNN with FPN in the shape of the model zoo's COCO checkpoints, with the paper's rotation, paste and rule.
VERSION: 2
MODEL:
  META_ARCHITECTURE: OcclusionAnomalyRCNN
  MASK_ON: true
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS: {OUT_FEATURES: [res2, res3, res4, res5]}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ANCHOR_GENERATOR: {SIZES: [[32], [64], [128], [256], [512]]}
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 2000
    POST_NMS_TOPK_TEST: 2000
  ROI_HEADS:
    NAME: UnclassifiedROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    # A class accepts an object from this probability, which is an anomaly score of 0.
    SCORE_THRESH_TEST: 0.5
    # Nearly off, since crossing parts have nearly the same box. Their masks tell them apart afterwards.
    NMS_THRESH_TEST: 0.98
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, POOLER_RESOLUTION: 7}
  ROI_MASK_HEAD: {NUM_CONV: 4}
DATASETS:
  TRAIN: [coco_2017_train_with_fork]
  TEST: [coco_2017_val_with_fork]
INPUT:
  MASK_FORMAT: bitmask
  MIN_SIZE_TRAIN: [640, 800]
  MIN_SIZE_TRAIN_SAMPLING: range
TEST:
  DETECTIONS_PER_IMAGE: 2000  # boxes, before their masks are compared
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: false
# A fine-tuning schedule.
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.005
  MAX_ITER: 9000
  STEPS: [6000, 8000]
  WARMUP_ITERS: 500
  CHECKPOINT_PERIOD: 1000
  AMP: {ENABLED: true}  # on CUDA only
OCCLUSION_ANOMALY:
  ROTATION: {ENABLED: true}
  PASTE:
    ENABLED: true
    COUNT: [0, 3]
    # The paper shows the model no damage. A classifier that has seen none tends to accept a broken part.
    DAMAGE: 0.3
  HEAD: {NAME: UnclassifiedHead}
