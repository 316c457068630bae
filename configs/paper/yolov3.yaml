# Ultralytics' YOLOv3 at a quarter of its width, from random weights, on the scenes of mask_rcnn.yaml at a smaller scale.
_BASE_: mask_rcnn.yaml
MODEL: {META_ARCHITECTURE: UltralyticsYOLO, WEIGHTS: ""}
SOLVER: {IMS_PER_BATCH: 8}
OCCLUSION_ANOMALY:
  SCENES: {CROP_PIXELS: 4800, SIZE: 192}
  # As in the paper's test: two forks, which may lack a piece. Among all kinds of defect, a fork without its head is too
  # rare for YOLO to learn its box.
  PASTE: {COUNT: [1, 2], DEFECTS: [cut, cut, cut, limb], DAMAGE: 0.7}
  YOLO: {VERSION: 3, WIDTH: 0.25}
