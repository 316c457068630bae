# The paper's model for tools/reproduce_paper.py, cut down to learn something in minutes on a CPU:
# the whole ResNet-101, under a narrow FPN and narrow heads, on small scenes.
_BASE_: ../mask_rcnn_R_50_FPN.yaml
MODEL:
  RESNETS: {DEPTH: 101}
  FPN: {OUT_CHANNELS: 64}
  RPN: {PRE_NMS_TOPK_TRAIN: 300, POST_NMS_TOPK_TRAIN: 200, PRE_NMS_TOPK_TEST: 300, POST_NMS_TOPK_TEST: 200}
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 64}
  ROI_BOX_HEAD: {FC_DIM: 256}
  ROI_MASK_HEAD: {NUM_CONV: 2, CONV_DIM: 64}
INPUT: {MIN_SIZE_TEST: 0}
DATALOADER: {NUM_WORKERS: 0}
SOLVER: {IMS_PER_BATCH: 2, BASE_LR: 0.0005}
OCCLUSION_ANOMALY:
  SCENES: {ENABLED: true, CROP_PIXELS: 6500, SIZE: 224}
  PASTE: {COUNT: [1, 8], DAMAGE: 0.45}
