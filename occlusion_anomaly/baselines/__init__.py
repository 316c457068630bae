"""YOLO, PatchCore and Dinomaly, for comparison."""
