"""Register datasets with Detectron2, and read any registered one together with its defect labels."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_coco_json

from ...errors import FileError, InputError
from ...io.labels.coco import is_defective
from ...io.labels.dataset import Dataset, Split
from ...io.labels.load import load_labels
from ..extraction.harvest import Harvester
from ..extraction.segmenter import Segmenter
from .load import load_dataset
from .records import Record

TEST_SUFFIX = "#test"
EXTRA_KEYS = ["defective", "defect", "defect_visible", "visible_fraction", "amodal_segmentation", "attributes"]


def register_dataset(
    name: str,
    source: str | Path | Dataset,
    categories: Sequence[str] | None = None,
    split: Split = "train",
    harvester: Harvester | None = None,
) -> None:
    """Register a labels file or folder, or a folder of good photos, in place of any dataset of that name.

    Give a test split the training split's ``categories``, so that both number their classes alike. ``split`` says
    which images to take from a folder that has both. Photos and boxes get their masks from the ``harvester``.
    """
    dataset = (
        source
        if isinstance(source, Dataset)
        else load_dataset(Path(source), harvester or Harvester(Segmenter()), split)
    )
    if categories is not None:
        dataset = dataset.with_categories(categories)
    for catalog in (DatasetCatalog, MetadataCatalog):
        if name in catalog:
            catalog.remove(name)
    DatasetCatalog.register(name, partial(list, dataset.records))
    MetadataCatalog.get(name).set(thing_classes=dataset.categories)


def build_segmenter(cfg: CfgNode) -> Segmenter | None:
    weights = cfg.OCCLUSION_ANOMALY.SCENES.SEGMENTER
    return Segmenter(weights, cfg.MODEL.DEVICE) if weights else None


def register_config_datasets(cfg: CfgNode) -> None:
    """Register the entries of DATASETS that are paths, and take the classes from the training data."""
    categories, harvester = None, Harvester(build_segmenter(cfg))
    if not cfg.DATASETS.TRAIN and cfg.OCCLUSION_ANOMALY.CLASS_NAMES:  # as in a fitted model's config
        categories = cfg.OCCLUSION_ANOMALY.CLASS_NAMES
    splits: dict[Split, CfgNode] = {"train": cfg.DATASETS.TRAIN, "test": cfg.DATASETS.TEST}
    for split, entries in splits.items():
        names = []
        for entry in entries:
            path = entry.removesuffix(TEST_SUFFIX)
            is_path = entry not in DatasetCatalog or MetadataCatalog.get(entry).get("from_path", False)
            # One folder may hold both splits, and a name stands for only one.
            names.append(path + TEST_SUFFIX if is_path and split == "test" and path in splits["train"] else entry)
            if is_path:
                if not os.path.exists(path):
                    raise InputError(f"{entry} is neither a registered dataset nor a file or folder")
                register_dataset(names[-1], path, categories, split, harvester)
                MetadataCatalog.get(names[-1]).set(from_path=True)
            if split == "train" and categories is None:
                categories = cfg.OCCLUSION_ANOMALY.CLASS_NAMES = class_names(entry)
                cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(categories)
        cfg.DATASETS[split.upper()] = tuple(names)


def class_names(name: str) -> list[str]:
    metadata = MetadataCatalog.get(name)
    if not hasattr(metadata, "thing_classes"):
        DatasetCatalog.get(name)  # a COCO dataset learns its classes when it is first read
    return list(metadata.thing_classes)


def dataset_records(names: Sequence[str]) -> list[Record]:
    """The records of registered datasets, with the defect labels that ``register_coco_instances`` drops."""
    records: list[Record] = []
    for name in names:
        own, metadata = DatasetCatalog.get(name), MetadataCatalog.get(name)
        annotations = (annotation for record in own for annotation in record.get("annotations", []))
        plain = not any("defective" in annotation for annotation in annotations)
        if plain and hasattr(metadata, "image_root") and _mentions_defects(metadata.get("json_file")):
            own = load_coco_json(metadata.json_file, metadata.image_root, name, EXTRA_KEYS)
            for record in own:
                for annotation in record["annotations"]:
                    annotation["defective"] = is_defective(annotation)
        count = len(metadata.get("thing_classes", ()))
        for record in own:  # Detectron2 0.6 skips its own check of this
            if count and any(not 0 <= each["category_id"] < count for each in record.get("annotations", [])):
                raise FileError(record["file_name"], f"a label's class is not among the {count} of {name}")
        records += own
    return records


def _mentions_defects(json_file: str | None) -> bool:
    return json_file is not None and os.path.isfile(json_file) and b'"defect' in Path(json_file).read_bytes()


def _coco_forks(root: Path, split: str, others: bool) -> list[Record]:
    labels = root / "annotations" / f"instances_{split}2017.json"
    return load_labels(labels, root / f"{split}2017", showing="fork", others=others).records


def register_coco_forks(root: Path) -> None:
    """COCO's images that show a fork: ``coco_2017_val_fork`` labels forks alone, ``..._with_fork`` all 80 classes."""
    for split in ("train", "val"):
        all_classes = MetadataCatalog.get(f"coco_2017_{split}").thing_classes
        for suffix, classes in (("fork", ["fork"]), ("with_fork", all_classes)):
            name = f"coco_2017_{split}_{suffix}"
            DatasetCatalog.register(name, partial(_coco_forks, root, split, suffix == "with_fork"))
            MetadataCatalog.get(name).set(thing_classes=classes)


register_coco_forks(Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser() / "coco")
