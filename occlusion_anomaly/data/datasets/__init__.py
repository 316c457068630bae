"""Datasets in Detectron2's format, from labels or from unlabelled photos."""
