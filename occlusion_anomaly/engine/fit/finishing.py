"""The last stages of `fit`: save the trained network, export it, set its threshold, and describe it."""

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from msgspec import structs
from tqdm import tqdm

from ... import __version__
from ...data.datasets.records import annotation_region, evenly, read_record_image
from ...data.extraction.outlines import surroundings
from ...data.library import PartLibrary
from ...data.scene_mapper import SceneMapper, to_bgr
from ...data.synthesis.paste import Paste, place
from ...deploy.export import ParityError, write_graphs
from ...errors import InputError
from ...evaluation.matching import overlaps
from ...inference.calibration import calibrate_on_piles, with_limits
from ...inference.inspector import Inspector
from ...inference.score_statistics import occlusion_correction
from ...inference.torch_backend import save_network
from ...io import model_folder as layout
from ...io.files import write_bytes
from ...io.images import encode_jpeg, write_image
from ...io.labels.dataset import Dataset
from ...io.manifest import Calibration, Manifest
from ...io.model_folder import CONTACT_SHEET, REFERENCES
from ...modeling.detectors import OrientedDetector
from ...postprocessing.predictor import Predictor
from ...structures.boxes import OrientedBox
from ...structures.matching import match
from ...structures.regions import Region
from ...visualization.fit_page import write_fit_page
from ...visualization.pictures import contact_sheet, outlined
from ...visualization.report import ImageCard
from ..timed_trainer import TimedTrainer
from ..visualize import draw_labels
from .preparation import TrainingData

logger = logging.getLogger(__name__)

CHECK_SCENES = 20
MAX_ON_SHEET, MAX_LEFT_OUT = 400, 60


def save_model(folder: Path, trainer: TimedTrainer, data: TrainingData, false_reject: float) -> Manifest:
    """The manifest's threshold is not calibrated yet."""
    save_network(folder, trainer.cfg, trainer.model)
    write_pictures(folder, data.library, trainer.cfg.OCCLUSION_ANOMALY.HEAD.CROP_SIZE)
    manifest = Manifest(
        categories=data.dataset.categories,
        postprocessing=trainer.model.postprocessing,
        calibration=Calibration(false_reject, "pasted scenes", len(data.held_out.specimens)),
        image_quality=data.image_quality,
        sha256=layout.checksums(folder),
        trained_piles=data.pile_digests,
    )
    return manifest if data.region is None else manifest.with_region(data.region)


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
    folder: Path, manifest: Manifest, trainer: TimedTrainer, data: TrainingData, precision: str
) -> Manifest:
    """A model whose graphs would judge differently is kept without them."""
    if not isinstance(trainer.model.detector, OrientedDetector):
        return manifest
    logger.info("Exporting the networks")
    scenes = SceneMapper(trainer.cfg, data.held_out)
    images = [to_bgr(scenes({})["image"], scenes.image_format) for _ in range(CHECK_SCENES)]
    write_bytes(folder / layout.SCENES, encode_jpeg(np.vstack(images)))
    try:
        return write_graphs(folder, manifest, folder, precision)
    except ParityError:
        logger.warning("The model is saved without ONNX graphs, so it runs more slowly, with PyTorch.")
        for name in (layout.PROPOSAL_GRAPH, layout.HEAD_GRAPH):
            (folder / name).unlink()
        return manifest


def set_threshold(
    folder: Path, manifest: Manifest, trainer: TimedTrainer, data: TrainingData, progress: bool
) -> Manifest:
    """For the backend that `inspect` will use: from scenes of held-out parts, then from real piles."""
    layout.write_manifest(folder, manifest)
    inspector = Inspector(folder, "cpu" if manifest.graphs else trainer.cfg.MODEL.DEVICE)
    scenes, rate = SceneMapper(trainer.cfg, data.held_out), manifest.calibration.false_reject
    scenes.paste = scenes.paste.ordinary()  # harsher piles would raise the threshold, and more defects pass
    count = min(300, max(20, trainer.iter // 5))
    scores, visible = _good_parts_in_scenes(inspector.predictor, scenes, count, progress).T
    if not len(scores):
        cause = f"after {trainer.iter} steps the model finds none of the held-out parts, so it is not saved"
        raise InputError(f"{cause}; give `fit` more time")
    manifest = manifest.with_rule(occlusion_correction=occlusion_correction(scores, visible))
    corrected = np.array(list(map(manifest.postprocessing.rule.corrected_for_occlusion, scores, visible)))
    manifest = with_limits(manifest, corrected, visible, manifest.calibration)
    if not data.calibration_scenes:
        return manifest
    inspector.use(manifest)
    try:
        return calibrate_on_piles(inspector, data.calibration_scenes, rate, progress)
    except InputError as error:  # piles that are of no use must not cost the trained model
        logger.warning("%s. The threshold comes from pasted scenes instead.", error)
        return manifest


def _good_parts_in_scenes(predictor: Predictor, scenes: SceneMapper, count: int, progress: bool) -> np.ndarray:
    """(N, 2): the anomaly score and visible fraction of each good part that shows well enough to count."""
    rows = []
    for _ in tqdm(range(count), "Calibrating", unit="pile", disable=not progress):
        scene = scenes({})
        truth = scene["instances"]
        parts = [part for part in predictor(to_bgr(scene["image"], scenes.image_format), 1) if not part.unknown]
        masks = [Region(0, 0, mask).tight().rle(scenes.size, scenes.size) for mask in truth.gt_masks.tensor.numpy()]
        for row, column in match(overlaps(masks, [part.segmentation for part in parts])).items():
            if not truth.gt_defective[row] and truth.gt_visible_fractions[row] >= predictor.config.rule.min_calibrated:
                rows.append((parts[column].anomaly_score, parts[column].visible_fraction))
    return np.reshape(rows, (-1, 2))


def write_record(folder: Path, manifest: Manifest, trainer: TimedTrainer, data: TrainingData, minutes: float) -> None:
    """Write the final manifest and fit.html."""
    record = {
        "release": __version__,
        "seed": trainer.seed,
        "steps": trainer.iter,
        "minutes": round(minutes, 1),
        "parts": data.library.good_counts,
        "held_out": [Path(specimen.file_name).name for specimen in data.held_out.specimens],
        "left_out": {Path(name).name: cause for name, cause in data.dataset.left_out.items()},
    }
    manifest, scenes = structs.replace(manifest, training=record), SceneMapper(trainer.cfg, data.training)
    samples = [draw_labels(scenes({}), scenes.image_format, manifest.categories) for _ in range(8)]
    write_fit_page(folder, manifest, samples, trainer.losses, _left_out_objects(data.dataset))
    layout.write_manifest(folder, manifest)


def _left_out_objects(dataset: Dataset) -> list[ImageCard]:
    """Those that are of no use come before those that serve as real scenes."""
    refused = [(record, each) for record in dataset.records for each in record["annotations"] if each.get("left_out")]
    cards = []
    for record, annotation in sorted(refused, key=lambda pair: pair[1]["good"])[:MAX_LEFT_OUT]:
        mask = annotation_region(record, annotation)
        box = OrientedBox.of_mask(mask)
        picture = outlined(surroundings(read_record_image(record), box), mask)
        name = f"{Path(record['file_name']).name}, at x {box.x:.0f}, y {box.y:.0f}"
        cards.append(ImageCard(name, [annotation["left_out"]], encode_jpeg(picture)))
    return cards
