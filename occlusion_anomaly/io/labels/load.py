"""Find the labels in a folder as a tool exported it, and read them."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import FileError, InputError, naming
from ..files import read_bytes, read_json
from ..images import list_files
from ..output_folder import COCO_IMAGES
from .coco import from_coco
from .dataset import Dataset, Split
from .labelme import is_labelme, labelme_to_coco
from .names import in_split, split_of
from .yolo import yolo_files, yolo_to_coco

#: Formats that are not read. Their photos must not be taken for unlabelled ones.
OTHER_LABELS = re.compile(rb"<annotations?[ >]|\"(polygon|rectangle|brush)labels\"")


def load_labels(
    path: Path,
    image_root: Path | None = None,
    *,
    split: Split = "train",
    strict: bool = True,
    showing: str | None = None,
    others: bool = True,
) -> Dataset:
    """Read a COCO file, or that ``split`` of a folder with COCO, LabelMe or YOLO labels.

    Images are looked for in ``image_root``, or else in ``images/`` or the folder itself, beside the file or above it.
    Unless it is ``strict``, an image that is missing or unlike its labels is left out, not an error.
    ``showing`` keeps the images that show that category; ``others=False`` then drops every other category too.
    """
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        path = path.parent
    if not path.is_dir():
        coco = read_json(path)
        return from_coco(coco, path, [image_root] if image_root else _image_roots(path), strict, showing, others)
    if (dataset := labels_in(path, split, strict)) is None:
        raise FileError(path, "no COCO, LabelMe or YOLO labels in this folder")
    return dataset


def _image_roots(path: Path) -> list[Path]:
    """The nearest first, and a split's own folder before all others: splits may use the same names."""
    home, above = path.parent, path.absolute().parent.parent
    own = path.stem.removeprefix("instances_")
    splits = [each / name / own for each in (home, above) for name in ("images", "")]
    return [
        home / COCO_IMAGES,
        *splits[:2],
        home / "images",
        home,
        *splits[2:],
        above / "images",
        above / COCO_IMAGES,
        above,
    ]


def labels_in(folder: Path, split: Split, strict: bool = True) -> Dataset | None:
    """None if it has no labels."""
    if (folder / "labels.json").is_file():
        return load_labels(folder / "labels.json", strict=strict)
    coco, labelme, unread = [], [], []
    for path in list_files(folder, frozenset({".json", ".xml"})):
        data = read_bytes(path).replace(b"\0", b"")  # UTF-16 has zeros
        if all(key in data for key in (b'"images"', b'"annotations"', b'"categories"')):
            coco.append(path)
        elif is_labelme(data):
            labelme.append(path)
        elif OTHER_LABELS.search(data):
            unread.append(path)

    def chosen(files: Sequence[Path], by_stem: bool) -> list[Path]:
        names = (path.relative_to(folder).with_suffix("").parts[: None if by_stem else -1] for path in files)
        return in_split({path: {split_of(own)} for path, own in zip(files, names, strict=True)}, split)

    with naming(folder):
        if files := yolo_files(folder):
            return from_coco(yolo_to_coco(folder, files, split), folder, [folder], strict)
        if labelme:
            return from_coco(labelme_to_coco(chosen(labelme, by_stem=False)), folder, [folder], strict)
        if coco:
            first, *more = chosen(coco, by_stem=True)
            if more:
                names = ", ".join(path.relative_to(folder).as_posix() for path in (first, *more))
                raise InputError(f"it has several COCO files ({names}); name the one that you mean")
            return from_coco(read_json(first), first, _image_roots(first), strict, within=folder)
    if unread:
        raise FileError(unread[0], "labels in this format are not read; export them as COCO, YOLO or LabelMe")
    return None
