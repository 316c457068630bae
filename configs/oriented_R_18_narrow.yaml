# What `occlusion-anomaly fit` trains: the oriented model at half its width, pruned from ResNet-18 on the parts' scenes.
_BASE_: oriented_R_18.yaml
OCCLUSION_ANOMALY:
  WIDTH: 0.5
  SMALL_PART_WIDTH: 1.0  # their crops cost little, and telling them apart in a crowd takes the channels
  PROPOSALS:
    CHANNELS: 64
