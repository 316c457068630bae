"""Overlays, charts and HTML pages. Needs neither torch nor Detectron2."""
