# The paper's model. It starts from the model zoo's COCO checkpoint, whose weights are all that it has.
_BASE_: Base-RCNN-FPN.yaml
MODEL:
  WEIGHTS: detectron2://COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x/138205316/model_final_a3ec72.pkl
  RESNETS: {DEPTH: 101}
