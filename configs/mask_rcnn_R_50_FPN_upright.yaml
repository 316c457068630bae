# The upright head on a stock Mask R-CNN: it takes each part's pose from the predicted mask.
_BASE_: mask_rcnn_R_50_FPN.yaml
MODEL:
  ROI_HEADS: {NAME: StandardROIHeads}
OCCLUSION_ANOMALY:
  HEAD: {NAME: UprightHead}
