"""Write COCO labels: results, to be corrected in a labelling tool, and the photos that a model keeps."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...structures.regions import Region
from ..files import read_json, write_json, writing
from ..output_folder import COCO, COCO_IMAGES, DOCUMENT
from ..rle import decode_region
from ..sources import Source

MAX_KEPT_BYTES = 200_000_000
KEPT_KEYS = ("segmentation", "defective", "visible_fraction", "defect_visible")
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


def export_results(out: Path, sources: Sequence[Source]) -> None:
    """Write a run's results as COCO labels, with copies of their images, so that the folder is a dataset."""
    coco = to_coco(read_json(out / DOCUMENT)["images"])
    paths = {source.name: Path(str(source.location)) for source in sources}
    for image in coco["images"]:
        path = paths[image["file_name"]]
        if Path(image["file_name"]).anchor or ".." in Path(image["file_name"]).parts:
            image["file_name"] = f"{image['id']:05d}_{path.name}"
        copy = out / COCO_IMAGES / image["file_name"]
        with writing(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    write_json(out / COCO, coco)


def keep_labelled(folder: Path, records: Sequence[dict[str, Any]], categories: Sequence[str]) -> None:
    """Copy the first MAX_KEPT_BYTES of Detectron2 ``records``' photos to ``folder``, in place of what it holds."""
    staging, size = folder.with_name(f".{folder.name}.partial"), 0
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    with writing(folder):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        for number, record in enumerate(records, 1):
            path = Path(record["file_name"])
            if (size := size + path.stat().st_size) > MAX_KEPT_BYTES and images:
                break
            images.append({"id": number, "file_name": f"{number:04d}{path.suffix}"})
            shutil.copyfile(path, staging / images[-1]["file_name"])
            for label in record["annotations"]:
                own = {"id": len(annotations) + 1, "image_id": number, "category_id": label["category_id"] + 1}
                annotations.append(own | {key: label[key] for key in KEPT_KEYS if key in label})
        names = [{"id": number, "name": name} for number, name in enumerate(categories, 1)]
        write_json(staging / "labels.json", {"images": images, "annotations": annotations, "categories": names})
        shutil.rmtree(folder, ignore_errors=True)
        staging.rename(folder)
