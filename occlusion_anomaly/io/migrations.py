"""Bring the ``model.json`` of an earlier format up to date. The values here are those formats', and never change."""

from pathlib import Path
from typing import Any

import yaml

from ..errors import FileError
from .files import read_bytes

Json = dict[str, Any]

#: What format 1 left to constants in the code.
_FORMAT_1_POSTPROCESSING = {
    "pose_nms_distance": 0.35,
    "confident_proposal": 0.3,
    "round_distances": [1.0, 3.0, 1.0],
    "min_unexplained_area": 0.14,
    "mask_thresh": 0.35,
    "max_claimed": 0.55,
    "fragment_max_area": 1.3,
    "fragment_max_angle": 45.0,
    "fragment_max_distance": 0.75,
    "fragment_overlap": 0.07,
    "fragment_overlap_distance": 0.5,
    "loose_piece_max_area": 0.0,
    "loose_piece_min_gap": 3.0,
    "unknown_min_area": 0.08,
    "unknown_min_area_in_pile": 0.6,
    "unknown_min_foreign_cells": 10.0,
    "unknown_confidence": 0.15,
    "unknown_margin": 10.0,
    "max_gap": 1e9,
    "max_excess": 1e9,
    "outlines": [],
    "surfaces": [],
}
_FORMAT_1_IMAGE_QUALITY = {"max_exposure_ratio": 2.5, "min_sharpness_ratio": 0.7, "min_confidence": 0.58}


def _from_format_1(data: Json, config: Path) -> Json:
    """Format 1 kept four settings beside the graphs, or else only in the Detectron2 ``config``."""
    calibration, quality, graphs = data["calibration"], data.pop("conditions"), data["graphs"]
    if graphs:
        pipeline = graphs.pop("pipeline")
        graphs.update(decoder=pipeline["finder"], cropper=pipeline["examiner"])
        min_visible, mask_nms_thresh = graphs.pop("min_visible"), pipeline["mask_nms_thresh"]
        proposal_thresh, score_thresh = (graphs[name].pop("score_thresh") for name in ("decoder", "cropper"))
    else:
        try:
            cfg = yaml.safe_load(read_bytes(config))
            node = cfg["OCCLUSION_ANOMALY"]
            min_visible, mask_nms_thresh = node["VERDICT"]["MIN_VISIBLE"], node["HEAD"]["MASK_NMS_THRESH"]
            proposal_thresh = node["PROPOSALS"]["SCORE_THRESH"]
            score_thresh = cfg["MODEL"]["ROI_HEADS"].get("SCORE_THRESH_TEST", 0.05)  # Detectron2's default
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise FileError(config, f"not a valid config: {error}") from None
    rule = {
        "threshold": calibration.pop("threshold"),
        "unsure_margin": 0.0,
        "min_visible": min_visible,
        "min_calibrated": min_visible,
        "occlusion_correction": calibration.pop("cover_allowance", 0.0),
        "weights": {"head": 1.0},
        "offsets": {},
    }
    own = {"proposal_thresh": proposal_thresh, "score_thresh": score_thresh, "mask_nms_thresh": mask_nms_thresh}
    quality["background_brightness"] = quality.pop("floor_brightness")
    return data | {
        "postprocessing": {"rule": rule, **own, **_FORMAT_1_POSTPROCESSING},
        "image_quality": quality | _FORMAT_1_IMAGE_QUALITY,
    }


def _from_format_2(data: Json, config: Path) -> Json:
    data["postprocessing"]["unclaimed_mask_thresh"] = data["postprocessing"]["mask_thresh"]
    return data | {"weights": "weights.safetensors"}


#: The first takes format 1 to format 2, and so on.
MIGRATIONS = [_from_format_1, _from_format_2]
FORMAT_VERSION = len(MIGRATIONS) + 1
