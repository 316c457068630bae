# Ultralytics' YOLOv3 at a quarter of its width, from random weights, on the scenes of mask_rcnn.yaml at a smaller scale.
_BASE_: mask_rcnn.yaml
MODEL: {META_ARCHITECTURE: UltralyticsYOLO, WEIGHTS: ""}
SOLVER: {IMS_PER_BATCH: 8}
OCCLUSION_ANOMALY:
  SCENES: {CROP_PIXELS: 4800, SIZE: 192}
  YOLO: {VERSION: 3, WIDTH: 0.25}
