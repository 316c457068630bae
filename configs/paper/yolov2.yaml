# YOLOv2's body under Ultralytics' head, otherwise as yolov3.yaml.
_BASE_: yolov3.yaml
OCCLUSION_ANOMALY:
  YOLO: {VERSION: 2}
