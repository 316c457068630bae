"""Images, video and label files in; results out. Needs neither torch nor Detectron2."""
