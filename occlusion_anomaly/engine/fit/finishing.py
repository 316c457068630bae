"""The last stages of `fit`: save the trained network, export it, set its threshold, and describe it."""

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from detectron2.config import CfgNode
from msgspec import structs

from ... import __version__
from ...data.datasets.records import Record, annotation_region, evenly, read_record_image, whole_parts
from ...data.extraction.outlines import surroundings
from ...data.library import PartLibrary
from ...data.saved_library import save_library
from ...data.scene_mapper import SceneMapper, to_bgr
from ...data.synthesis.paste import Paste, place
from ...deploy.export import ParityError, write_graphs
from ...inference.openvino_backend import BackendError
from ...inference.torch_backend import save_network
from ...io import model_folder as layout
from ...io.files import write_bytes
from ...io.images import encode_jpeg, write_image
from ...io.labels.coco_export import keep_labelled
from ...io.labels.dataset import Dataset
from ...io.manifest import WEIGHTS, Calibration, Manifest
from ...io.model_folder import CONTACT_SHEET, REFERENCES
from ...modeling.postprocessing_keys import postprocessing_from_config
from ...structures.boxes import OrientedBox
from ...visualization.fit_page import write_fit_page
from ...visualization.pictures import contact_sheet, outlined
from ..drawn_labels import draw_labels
from ..timed_trainer import TimedTrainer
from ..trainer import Trainer
from .limits import good_records
from .preparation import TrainingData

logger = logging.getLogger(__name__)

CHECK_SCENES, MAX_GOOD_PHOTOS = 20, 8
MAX_ON_SHEET, MAX_LEFT_OUT = 400, 60


def save_model(
    folder: Path, trainer: Trainer, data: TrainingData, false_reject: float, weights: str = WEIGHTS
) -> Manifest:
    """``weights`` names a checkpoint that the folder has already. The manifest's threshold is not calibrated yet."""
    if weights == WEIGHTS:
        save_network(folder, trainer.cfg, trainer.model)
    write_pictures(folder, data.library, trainer.cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE)
    save_library(folder / layout.LIBRARY, data.library)
    keep_labelled(folder / layout.LABELLED, good_photos(data.dataset, data.held_out), data.dataset.categories)
    manifest = Manifest(
        categories=data.dataset.categories,
        postprocessing=postprocessing_from_config(trainer.cfg),
        calibration=Calibration(false_reject, "pasted scenes", len(data.held_out.specimens)),
        image_quality=data.image_quality,
        weights=weights,
        sha256=layout.checksums(folder, weights),
        trained_piles=data.pile_digests,
    )
    return manifest if data.region is None else manifest.with_region(data.region)


def good_photos(dataset: Dataset, held_out: PartLibrary) -> list[Record]:
    """A few, with their whole good parts. Given real bad parts alone, `refine` would learn that real ones are bad."""
    unseen, records = {specimen.file_name for specimen in held_out.specimens}, good_records(dataset)
    chosen = evenly([each for each in records if each["file_name"] not in unseen] or records, MAX_GOOD_PHOTOS)
    return [
        each | {"annotations": evenly([label for label, _ in whole_parts(each) if not label.get("defective")], 20)}
        for each in chosen
    ]


def write_pictures(folder: Path, library: PartLibrary, crop_size: Sequence[int]) -> None:
    """The contact sheet, and a good part of each class as the head sees it, one above the other."""
    shown = evenly(library.specimens, MAX_ON_SHEET)
    cutouts = [specimen.cutout.region.pixels for specimen in shown]
    write_image(
        folder / CONTACT_SHEET,
        contact_sheet(cutouts, [Path(each.file_name).name + " (defective)" * each.defective for each in shown]),
    )
    good = {each.category_id: each.cutout for each in reversed(library.specimens) if not each.defective}
    background = np.full((crop_size[1], crop_size[0], 3), cv2.mean(library.backgrounds[0])[:3], np.uint8)
    layers = [place(good[index], (crop_size[0] / 2, crop_size[1] / 2), 0) for index in sorted(good)]
    write_image(folder / REFERENCES, np.vstack([Paste([layer], [[]]).apply_image(background) for layer in layers]))


def export_graphs(
    folder: Path, manifest: Manifest, cfg: CfgNode, held_out: PartLibrary, precision: str | None
) -> Manifest:
    """A model whose graphs would judge differently is kept without them. With no ``precision``, only `export`'s scenes
    are written."""
    if cfg.MODEL.ROI_HEADS.NAME:
        return manifest
    scenes = SceneMapper(cfg, held_out)
    images = [to_bgr(scenes({})["image"], scenes.image_format) for _ in range(CHECK_SCENES)]
    write_bytes(folder / layout.SCENES, encode_jpeg(np.vstack(images)))
    if precision is None:
        return manifest
    logger.info("Exporting the networks")
    try:
        return write_graphs(folder, manifest, folder, precision)
    except (ParityError, BackendError) as error:
        logger.warning("%s. The model is saved without ONNX graphs, so it runs more slowly, with PyTorch.", error)
        for name in (layout.PROPOSAL_GRAPH, layout.HEAD_GRAPH):
            (folder / name).unlink()
        return manifest


def write_record(
    folder: Path, manifest: Manifest, trainer: TimedTrainer, library: PartLibrary, dataset: Dataset, minutes: float
) -> None:
    """Write the final manifest and fit.html."""
    training, held_out = library.split()
    record = {
        "release": __version__,
        "seed": trainer.seed,
        "steps": trainer.iter,
        "minutes": round(minutes, 1),
        "parts": library.good_counts,
        "held_out": [Path(specimen.file_name).name for specimen in held_out.specimens],
        "left_out": {_with_folder(name): cause for name, cause in dataset.left_out.items()},
    }
    manifest, scenes = structs.replace(manifest, training=record), SceneMapper(trainer.cfg, training)
    samples = [draw_labels(scenes({}), scenes.image_format, manifest.categories) for _ in range(8)]
    shown = evenly(library.specimens, MAX_ON_SHEET)
    cutouts = [(_with_folder(each.file_name), each.cutout.region.pixels, each.defective) for each in shown]
    write_fit_page(folder, manifest, cutouts, samples, trainer.losses, _left_out_objects(dataset))
    layout.write_manifest(folder, manifest)


def _with_folder(file_name: str) -> str:
    return "/".join(Path(file_name).parts[-2:])


def _left_out_objects(dataset: Dataset) -> list[tuple[str, str, bytes]]:
    """Those that are of no use come before those that serve as real scenes."""
    refused = [(record, each) for record in dataset.records for each in record["annotations"] if each.get("left_out")]
    cards = []
    for record, annotation in sorted(refused, key=lambda pair: pair[1]["good"])[:MAX_LEFT_OUT]:
        mask = annotation_region(record, annotation)
        box = OrientedBox.of_mask(mask)
        picture = outlined(surroundings(read_record_image(record), box), mask)
        name = f"{_with_folder(record['file_name'])}, at x {box.x:.0f}, y {box.y:.0f}"
        cards.append((name, annotation["left_out"], encode_jpeg(picture)))
    return cards
