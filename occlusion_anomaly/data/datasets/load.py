"""Turn a path into a dataset with masks."""

import logging
from pathlib import Path

from ...errors import FileError, naming
from ...io.labels.dataset import Dataset, Split
from ...io.labels.load import labels_in, load_labels
from ..extraction.harvest import Harvester
from .photos import list_photos

logger = logging.getLogger(__name__)


def load_dataset(path: Path, harvester: Harvester, split: Split = "train", strict: bool = True) -> Dataset:
    """That ``split`` of labels in any supported form, or of a folder of photos. See `load_labels` for ``strict``."""
    if not path.exists():
        raise FileError(path, "no such file or folder")
    if path.is_dir():
        dataset = labels_in(path, split, strict) or list_photos(path, split)
    else:
        dataset = load_labels(path, split=split, strict=strict)
    with naming(path):
        dataset = harvester(dataset, split)
    for file_name, cause in sorted(dataset.left_out.items()):
        logger.warning("Left out %s: %s", file_name, cause)
    return dataset
