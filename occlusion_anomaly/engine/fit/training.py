"""The second stage of `fit`: train on pasted scenes, and from halfway on pseudo-labelled real piles too."""

import math
import time
from collections.abc import Iterator

from detectron2.config import CfgNode
from tqdm import tqdm

from ...data.pseudo_labels import PseudoLabel, PseudoLabelMapper, pseudo_labels
from ...data.scene_mapper import SceneMapper
from ...inference.torch_backend import as_predictor
from ..timed_trainer import Budget, TimedTrainer
from .checkpoint import FitCheckpoint
from .preparation import TrainingData

CHECKPOINT_SECONDS = 20
PILES_FROM = 0.5  # the progress from which real piles are trained on


def train(
    cfg: CfgNode, data: TrainingData, budget: Budget, checkpoint: FitCheckpoint, resume: bool, progress: bool
) -> TimedTrainer:
    scenes = SceneMapper(cfg, data.training)
    trainer = TimedTrainer(cfg, scenes, budget)

    def with_piles(labels: list[list[PseudoLabel]]) -> PseudoLabelMapper:
        pairs = zip(map(data.read, data.training_scenes), labels, strict=True)
        return PseudoLabelMapper(scenes, pairs, data.library.scale, cfg.OCCLUSION_ANOMALY.SCENES.REAL)

    if not resume:
        trainer.load_starting_weights()
    labels = checkpoint.load(trainer) if resume else []
    if labels:
        trainer.mapper = with_piles(labels)
    saved = -math.inf  # an early save shows at once if the folder cannot be written
    for done in progress_bar(trainer, progress):
        if done >= PILES_FROM and data.training_scenes and not labels:
            predictor = as_predictor(trainer.cfg, trainer.model.eval())
            labels = [
                pseudo_labels(scene.good_parts(predictor(data.read(scene), inside=data.region)))
                for scene in data.training_scenes
            ]
            trainer.model.train()
            trainer.mapper = with_piles(labels)
        if done >= 1 or time.monotonic() - saved > CHECKPOINT_SECONDS:
            checkpoint.save(trainer, labels)
            saved = time.monotonic()
    return trainer


def progress_bar(trainer: TimedTrainer, shown: bool) -> Iterator[float]:
    """Take the trainer's steps."""
    text = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
    with tqdm(None, "Training", 1, initial=trainer.progress, bar_format=text, smoothing=0, disable=not shown) as bar:
        for done in trainer.take_steps():
            yield done
            bar.update(min(done, 1) - bar.n)
