"""Label files in the COCO, LabelMe and YOLO formats."""
