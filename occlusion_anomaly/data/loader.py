"""A training loader whose n-th sample depends only on the seed and n, so that a resumed run goes on exactly."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler, TrainingSampler
from detectron2.utils import comm
from torch import Generator
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError
from .datasets.records import Record, objects


class _SeededSamples(Dataset[Record]):
    def __init__(self, records: Sequence[Record], mapper: Callable[[Record], Record], seed: Sequence[int]) -> None:
        self.records, self.mapper, self.seed = records, mapper, seed

    def __getitem__(self, key: tuple[int, int]) -> Record:
        position, index = key
        np.random.seed((*self.seed, position))
        return self.mapper(self.records[index])


def training_batches(
    cfg: CfgNode, records: Sequence[Record], mapper: Callable[[Record], Record], seed: int, start: int = 0
) -> Iterator[list[Record]]:
    """This process's endless share of the batches, from iteration ``start``."""
    size, remainder = divmod(cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size())
    if remainder or not size:
        raise InputError(f"SOLVER.IMS_PER_BATCH must be a multiple of the {comm.get_world_size()} processes")
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        records = [record for record in records if objects(record)]
    if not records:
        raise InputError("the training data has no labelled images")
    if cfg.DATALOADER.SAMPLER_TRAIN == "TrainingSampler":
        order = TrainingSampler(len(records), seed=seed)
    elif cfg.DATALOADER.SAMPLER_TRAIN == "RepeatFactorTrainingSampler":
        factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
        order = RepeatFactorTrainingSampler(factors(records, cfg.DATALOADER.REPEAT_THRESHOLD), seed=seed)
    else:
        raise InputError(f"the sampler {cfg.DATALOADER.SAMPLER_TRAIN} is not supported by this trainer")
    samples = _SeededSamples(records, mapper, (seed, comm.get_rank()))
    keys = islice(enumerate(map(int, order)), start * size, None)
    # Tensors would come from workers through shared memory, of which a container has only 64 MB by default.
    workers = cfg.DATALOADER.NUM_WORKERS
    pack: Callable[[list[Record]], Any] = pickle.dumps if workers else list
    # From Python 3.14, workers would by default run the caller's script again, and need a mapper that can be pickled.
    context = "fork" if workers and sys.platform == "linux" else None
    options: dict[str, Any] = {"num_workers": workers, "collate_fn": pack, "multiprocessing_context": context}
    batches = iter(DataLoader(samples, size, sampler=keys, generator=Generator(), **options))
    return map(pickle.loads, batches) if workers else batches
