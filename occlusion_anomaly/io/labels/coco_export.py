"""Results as a COCO labels file, to be corrected in a labelling tool."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from ...structures.regions import Region
from ..rle import decode_region

ZOOM = 4  # outlines run through pixel centres, which would thin a tine if they were traced at the mask's own size


def polygons(mask: Region) -> list[list[float]]:
    """One per piece. A hole is joined to its piece's outline by a seam, since COCO's polygons have no holes."""
    large = cv2.resize(mask.pixels.view(np.uint8), None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(large, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [cv2.approxPolyDP(contour, 0.7 * ZOOM, True)[:, 0] for contour in contours]
    parents = hierarchy[0, :, 3]
    pieces = {index: ring for index, ring in enumerate(rings) if parents[index] < 0 and len(ring) >= 3}
    for hole, parent in zip(rings, parents, strict=True):
        if parent in pieces and len(hole) >= 3:
            outline = pieces[parent]
            gaps = np.linalg.norm(outline[:, None] - hole, axis=2)
            i, j = np.unravel_index(gaps.argmin(), gaps.shape)
            pieces[parent] = np.concatenate([outline[: i + 1], hole[j:], hole[: j + 1], outline[i:]])
    box = [np.array([[0, 0], [large.shape[1], 0], large.shape[::-1], [0, large.shape[0]]]) - 0.5]  # for a speck
    return [((ring + 0.5) / ZOOM + (mask.x, mask.y)).round(2).ravel().tolist() for ring in pieces.values() or box]


def to_coco(results: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """``results`` are entries of results.json. Video frames and images that could not be judged are left out."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    categories: dict[str, int] = {}
    for result in results:
        if "error" in result or "frame" in result:
            continue
        images.append({"id": len(images) + 1, **{key: result[key] for key in ("file_name", "width", "height")}})
        for part in result["parts"]:
            mask = decode_region(part["segmentation"], result["width"], result["height"])
            annotation = {
                "id": len(annotations) + 1,
                "image_id": len(images),
                "category_id": categories.setdefault(part["category"], len(categories) + 1),
                "segmentation": polygons(mask),
                "bbox": part["bbox"],
                "area": mask.area,
                "iscrowd": 0,
                "visible_fraction": part["visible_fraction"],
                "attributes": {"defective": part["verdict"] == "defective"},
            }
            annotations.append(annotation)
    return {
        "info": {"description": "Model-labelled by occlusion-anomaly"},
        "licenses": [],
        "images": images,
        "annotations": annotations,
        "categories": [{"id": number, "name": name, "supercategory": ""} for name, number in categories.items()],
    }
