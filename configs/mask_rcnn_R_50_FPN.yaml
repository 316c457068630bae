# The paper's model on ResNet-50, from ImageNet weights on the Hugging Face hub. Its heads start untrained.
_BASE_: Base-RCNN-FPN.yaml
MODEL:
  WEIGHTS: timm://resnet50.a1_in1k
  # timm's ResNets take RGB with these statistics, and stride in the 3x3 convolution.
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS: {DEPTH: 50, STRIDE_IN_1X1: false}
INPUT:
  FORMAT: RGB
SOLVER:
  BASE_LR: 0.0002
  WEIGHT_DECAY: 0.05
OCCLUSION_ANOMALY:
  SOLVER: {OPTIMIZER: AdamW}
