# What `occlusion-anomaly fit` trains: the oriented model at half its width, pruned from ResNet-18 on the parts' scenes.
_BASE_: oriented_R_18.yaml
OCCLUSION_ANOMALY:
  WIDTH: 0.5
  PROPOSALS:
    CHANNELS: 64
