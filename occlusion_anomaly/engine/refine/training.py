"""Train on from a model's weights: on corrected photos, pasted scenes, and from halfway on moved real defects."""

import logging
from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...data.extraction.cutouts import Cutout
from ...data.library import PartLibrary
from ...data.pseudo_labels import PseudoLabel, PseudoLabelMapper
from ...data.scene_mapper import SceneMapper
from ...data.synthesis.sampling import pick
from ...data.synthesis.transplant import RealDefect
from ...evaluation.matching import overlaps
from ...inference.inspector import Inspector
from ...inference.torch_backend import as_predictor
from ...postprocessing.predictor import Predictor
from ...structures.matching import match
from ...structures.regions import union
from ..fit.training import progress_bar
from ..timed_trainer import Budget, TimedTrainer
from .corrections import CorrectedPhoto
from .new_types import grown

logger = logging.getLogger(__name__)
LR_FACTOR, REAL_SHARE = 0.08, 0.6
MOVED_FROM, MOVED_SHARE = 0.5, 0.25  # the progress, and the share of pasted parts
MIN_WEIGHT = 4  # that the earlier photos have together, in new ones; with many of those, they have half as much
MAX_SEARCHED = 16  # photos in which real defects are located

Photo = tuple[np.ndarray, list[PseudoLabel], float]  #: BGR, its labels, and its pixels per pixel of the model's photos


class _HeadTrainer(TimedTrainer):
    """Corrections have no exact poses, so they teach the proposals nothing, and their time goes to the head."""

    warm_up_steps = 8

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        model = super().build_model(cfg)
        for module in (model.backbone, model.proposal_generator):
            module.requires_grad_(False)
        return model


def _real_defects(predictor: Predictor, photos: Sequence[Photo], cfg: CfgNode) -> list[RealDefect]:
    """Labels do not say where a defect lies. The half-trained model does, once it rejects the part."""
    node, defects = cfg.OCCLUSION_ANOMALY, list[RealDefect]()
    for image, labels, zoom in [photo for photo in photos if any(e.defective for e in photo[1])][:MAX_SEARCHED]:
        parts = predictor(image, predictor.image_scale / zoom)
        masks = [label.segmentation for label in labels if label.defective]
        for part in (parts[i] for i in match(overlaps(masks, [each.segmentation for each in parts])).values()):
            if part.view and part.view.defects.max() > 0:
                others = union((each.region for each in parts if each is not part), (0, 0, *part.image_size))
                scale = node.PARTS.LENGTHS[part.category_id] / node.HEAD.PART_LENGTH
                defects += filter(None, [RealDefect.of(image, part, others, scale)])
    return defects


def _draw_cutout(library: PartLibrary, defects: Sequence[RealDefect]) -> Cutout:
    cutout = library.draw_cutout()
    own = [each for each in defects if each.category_id == cutout.category_id]
    if own and not cutout.defective and np.random.rand() < MOVED_SHARE:
        return pick(own).on(cutout, library.shapes[cutout.category_id].symmetry)
    return cutout


def train_on(
    inspector: Inspector,
    weights: dict[str, Tensor],
    cfg: CfgNode,
    library: PartLibrary,
    corrected: Sequence[CorrectedPhoto],
    earlier: Sequence[CorrectedPhoto],
    budget: Budget,
    progress: bool,
) -> TimedTrainer:
    """``inspector`` and ``weights`` are the old model's. ``cfg`` and ``library`` may have further classes."""
    has_new_types, own = len(library.shapes) > len(inspector.manifest.categories), cfg.clone()
    own.SOLVER.BASE_LR *= 1 if has_new_types else LR_FACTOR
    if not has_new_types:
        own.OCCLUSION_ANOMALY.SOLVER.FROZEN_NORM_SHARE = 1.0
    photos = [(each.image(inspector), each.training_labels(1), each.zoom) for each in corrected]
    weight = max(MIN_WEIGHT, len(corrected) / 2) / max(1, len(earlier))
    photos += [(each.image(inspector), each.training_labels(weight), each.zoom) for each in earlier]
    scenes, zoom = SceneMapper(cfg, library), float(np.median([each[2] for each in photos] or [1]))
    share = REAL_SHARE / (1 + 2 * has_new_types)
    mapper = PseudoLabelMapper(scenes, [each[:2] for each in photos], library.scale / zoom, share)
    trainer = (TimedTrainer if has_new_types else _HeadTrainer)(own, mapper, budget)
    trainer.model.load_state_dict(grown(weights, trainer.model.state_dict()))
    defects = None
    for done in progress_bar(trainer, progress):
        if done >= MOVED_FROM and defects is None:
            defects = _real_defects(as_predictor(cfg, trainer.model.eval()), photos, cfg)
            trainer.model.train()
            scenes.paste.draw_cutout = partial(_draw_cutout, library, defects)
            trainer.mapper = copy(mapper)  # so that a loader's workers start anew
            logger.debug("%d real defects are moved onto other parts", len(defects))
    return trainer
