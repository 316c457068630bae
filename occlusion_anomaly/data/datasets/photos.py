"""Folders of unlabelled photos. Their subfolders' names give the split, the part's type, and whether it is good."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import FileError, InputError, naming
from ...io.images import common_white_level, image_size, list_files
from ...io.labels.dataset import Dataset, Split
from ...io.labels.names import in_split, quality_of, says_defective, split_named, split_of, type_named
from .records import Record


def list_photos(folder: Path, split: Split) -> Dataset:
    """Records without annotations, for a `Harvester`. In a test split, what lies beside ``good/`` is defective."""
    splits = {path: {split_of(path.relative_to(folder).parent.parts)} for path in list_files(folder)}
    if not splits:
        raise FileError(folder, "no photos in this folder")
    with naming(folder):
        paths = [path for path in in_split(splits, split) if "ground_truth" not in path.relative_to(folder).parts]
        names = {path: [n for n in path.relative_to(folder).parent.parts if not split_named(n)] for path in paths}
        defects = _defects(folder, names, split)
        types = _types(folder, {path: own for path, own in names.items() if path not in defects}, bool(defects))
        if not types and split == "train":
            raise InputError("its name, or those of its subfolders, say that all these parts are defective")
        categories = sorted(set(types.values())) or [_class_name(folder)]
        white_level, left_out = common_white_level(paths), {}
        records: list[Record] = []
        for path in paths:
            category_id = type_named(names[path], categories) if path in defects else categories.index(types[path])
            about = {"category_id": category_id, "defective": path in defects, "defect": defects.get(path)}
            try:
                width, height = image_size(path)
            except FileError as error:
                left_out[str(path)] = error.cause
                continue
            own = {"file_name": str(path), "image_id": len(records), "width": width, "height": height}
            records.append({**own, "white_level": white_level, "annotations": [], "unlabelled": about})
    return Dataset(records, categories, left_out)


def _defects(folder: Path, names: Mapping[Path, Sequence[str]], split: Split) -> dict[Path, str]:
    """The photos of defective parts, each with its defect's name."""
    beside_good = {(*own[:i],) for own in names.values() for i, n in enumerate(own) if quality_of(n) == (False, "")}
    defects = {}
    for path, own in names.items():
        if says_defective(own) or quality_of(folder.resolve().name) == (True, ""):
            defects[path] = path.parent.name
        elif all(quality_of(name)[0] is None for name in own) and any(
            (*own[:i],) in beside_good for i in range(len(own) + 1)
        ):
            if split == "train" or (*own,) in beside_good:
                raise FileError(
                    path,
                    "it lies beside a folder of good parts, so it may show a bad one; move it to good/ or defective/",
                )
            defects[path] = path.parent.name
    return defects


def _types(folder: Path, names: Mapping[Path, Sequence[str]], beside_defects: bool) -> dict[Path, str]:
    """Each first subfolder is a type, unless a photo lies in none. ``good_forks`` beside ``bad_forks`` is forks."""

    def type_of(own: Sequence[str]) -> str | None:
        rests = ((name, quality_of(name)[1]) for name in own)
        return next((rest if beside_defects else name for name, rest in rests if rest), None)

    types = {path: type_of(own) for path, own in names.items()}
    by_subfolder = all(types.values())
    return {path: name if name and by_subfolder else _class_name(folder) for path, name in types.items()}


def _class_name(folder: Path) -> str:
    """``forks/good`` and ``forks/train/good`` hold forks."""
    names = (name for name in reversed(folder.resolve().parts[1:]) if name.lower() not in ("images", "unsorted"))
    return next((name for name in names if quality_of(name)[1] and not split_named(name)), "part")
