"""Drawings and the HTML report. Needs neither torch nor Detectron2."""
