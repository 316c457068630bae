"""YOLO and PatchCore, for comparison."""
