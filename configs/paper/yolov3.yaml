# Ultralytics' YOLOv3 at a quarter of its width, from random weights, on the scenes of mask_rcnn.yaml.
_BASE_: mask_rcnn.yaml
MODEL: {META_ARCHITECTURE: UltralyticsYOLO, WEIGHTS: ""}
SOLVER: {IMS_PER_BATCH: 4, BASE_LR: 0.002}
OCCLUSION_ANOMALY:
  YOLO: {VERSION: 3, WIDTH: 0.25}
