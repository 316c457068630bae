"""Give photos their masks: those without labels, and those with boxes.

The result is a dataset in which every object is accounted for. A part that can be cut out is an ordinary annotation.
Anything else is a crowd, so that it is neither pasted nor taken for background; its key ``good`` says whether it is
good parts, which can serve as a real scene, and ``left_out`` why it was refused, if it was.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from tqdm import tqdm

from ...errors import FileError, InputError
from ...io.labels.dataset import Dataset, Split
from ...structures.boxes import OrientedBox
from ...structures.regions import Region, joined_masks
from ..datasets.records import Record, annotation_region, evenly, is_cut, objects, read_record_image, whole_parts
from .agreement import MAX_SHAPE_DISTANCE, MIN_SHAPE_IOU, SORTED, UNSORTED, Group, agree, main_group, size_measures
from .holes import without_false_holes
from .objects import MAX_FRAMES, MIN_FRAMES, FoundObject, StaticScene, at_working_size, find_objects, static_scene
from .outlines import outline_candidates, surroundings
from .segmenter import Prompt, Segmenter

MAX_CUTOUTS = 120  # per class, where the caller limits them; more add little, and each costs the segmenter's time
SPECK = 0.03  # of a part's area
MAX_COLOUR_DISTANCE = 20  # in Lab units, between the parts and one that the frame cuts
MIN_AGREEING = 0.5  # of the objects that are no larger than a part, unless they are unsorted
SUPPLY = (
    "photograph at least 5 good parts that lie clear of each other on a plain background, "
    "or give labels: boxes, or outlines if the segmenter fails on those"
)


@dataclass
class _Object:
    record: Record
    annotation: Record
    rough: Region
    box: OrientedBox
    is_clear: bool = True  #: as far as is known before it is segmented
    candidates: list[Region] = field(default_factory=list)  #: BGRA

    def set_mask(self, mask: Region, **keys: Any) -> None:
        rle = mask.rle(self.record["width"], self.record["height"])
        self.annotation.pop("box", None)
        self.annotation.update(segmentation=rle, bbox=list(mask.box), bbox_mode=1, area=mask.area, **keys)

    def forget(self) -> None:
        self.record["annotations"] = [each for each in self.record["annotations"] if each is not self.annotation]

    def leave(self, good: bool, cause: str | None = None) -> None:
        self.set_mask(self.rough, iscrowd=1, good=good, left_out=cause)


@dataclass(frozen=True)
class Harvester:
    segmenter: Segmenter | None  #: without one, colour alone gives the masks
    unsorted: bool = False  #: the photos show defective parts and other objects too
    region: np.ndarray | None = None  #: of interest: a bool mask, for the photos of its size
    max_cutouts: int | None = None  #: per class
    progress: bool = False

    def __call__(self, dataset: Dataset, split: Split = "train") -> Dataset:
        """A record with the key ``unlabelled`` has there what its folder says of its parts.

        In a test split, boxes stay as they are, and no part is left out for being unlike the others.
        """
        records = [{**record, "annotations": list(map(dict, record["annotations"]))} for record in dataset.records]
        left_out = dict(dataset.left_out)
        for record in records:
            if self.region is not None and self.region.shape == (record["height"], record["width"]):
                record["region"] = self.region
        found = self._find([record for record in records if "unlabelled" in record], left_out)
        for category_id, name in enumerate(dataset.categories):
            own = [(record, each) for record, each in found if record["unlabelled"]["category_id"] == category_id]
            self._from_unlabelled(own, name, split)
            if split == "train":
                showing = [r for r in records if any(each["category_id"] == category_id for each in r["annotations"])]
                self._from_boxes(
                    [r for r in showing if any("box" in each for each in r["annotations"])], category_id, name
                )
                self._check_outlines(showing, category_id)
        for record in records:
            causes = [each["left_out"] for each in record["annotations"] if each.get("left_out")]
            good = (each for each in record["annotations"] if each.get("good"))
            spare = any(not is_cut(annotation_region(record, each), record) for each in good)  # past the limit
            causes += ["no part found that lies wholly inside the frame"] * ("unlabelled" in record and not spare)
            if causes and not objects(record):
                left_out.setdefault(record["file_name"], causes[0])
        return replace(
            dataset,
            records=[each for each in records if each["annotations"] or "unlabelled" not in each],
            left_out=left_out,
        )

    def _find(self, records: Sequence[Record], left_out: dict[str, str]) -> list[tuple[Record, FoundObject]]:
        def readable(chosen: Iterable[Record]) -> Iterator[tuple[Record, np.ndarray]]:
            for record in chosen:
                try:
                    yield record, read_record_image(record)
                except FileError as error:
                    left_out[record["file_name"]] = error.cause

        @cache
        def static_of(size: tuple[int, int]) -> StaticScene | None:
            alike = [record for record in records if (record["width"], record["height"]) == size]
            chosen = evenly(alike, MAX_FRAMES) if len(alike) >= MIN_FRAMES else []
            return static_scene([at_working_size(image) for _, image in readable(chosen)])

        photos = readable(tqdm(records, "Finding parts", unit="photo", disable=not (self.progress and records)))
        return [
            (record, each)
            for record, image in photos
            for each in find_objects(image, static_of(image.shape[1::-1]), record.get("region"))
        ]

    def _from_unlabelled(self, found: Sequence[tuple[Record, FoundObject]], name: str, split: Split) -> None:
        moving = [(record, each) for record, each in found if not (each.is_cut or each.is_static)]
        whole = [each for record, each in moving if not record["unlabelled"]["defective"]]
        if not (whole := whole or [each for _, each in moving if split == "test"]):
            return
        sizes = size_measures(each.mask for each in whole)
        group = main_group(sizes, SORTED)
        part_area = float(np.exp(group.centre[2]))
        typical = [each for each, held in zip(whole, group.holds(sizes), strict=True) if held] or whole
        area, colour = np.median([each.area for each in typical]), np.median([each.colour for each in typical], axis=0)
        kinds: tuple[list[_Object], list[_Object]] = [], []  # good, defective
        static = []
        for record, each in found:
            # What stays in place or leaves the frame is the machine, unless it is like the parts.
            alike = np.linalg.norm(each.colour - colour) <= MAX_COLOUR_DISTANCE
            alike &= not each.is_static or (not each.is_cut and group.holds(size_measures([each.mask]))[0])
            if each.area >= SPECK * area and (alike or not (each.is_cut or each.is_static)):
                record["annotations"].append(annotation := dict(record["unlabelled"]))
                own = _Object(record, annotation, each.mask, _padded(OrientedBox.of_mask(each.mask)), not each.is_cut)
                own.leave(good=each.is_cut and not self.unsorted and not annotation["defective"])
                kinds[annotation["defective"]].append(own)
                static += [own] * each.is_static
        if split == "test":
            self._as_labelled(kinds[0], part_area)
        else:
            self._good_parts([each for each in kinds[0] if each.is_clear], group, name)
        self._as_labelled(kinds[1], part_area)
        for own in static:
            if own.annotation["left_out"]:  # only its size and colour were a part's
                own.forget()

    def _good_parts(self, clear: Sequence[_Object], group: Group, name: str) -> None:
        """``group`` has the usual size of their rough masks."""
        # A rough mask may hold a shadow, so where the segmenter has time for all, it gets those of an odd size too.
        sizes = size_measures(each.rough for each in clear)
        many = self.max_cutouts is not None and len(clear) > self.max_cutouts
        likely = group.holds(sizes) | ((abs(sizes - group.centre)[:, 0] < 0.6) & (not many))
        chosen = evenly([each for each, held in zip(clear, likely, strict=True) if held], self.max_cutouts)
        for each, held, size in zip(clear, likely, sizes, strict=True):
            is_parts = held or size[2] > group.centre[2]
            each.leave(good=is_parts and not self.unsorted, cause=None if held else group.cause(size))
        self._cut_out(chosen, name, group.centre[2])

        kept = sum(not each.annotation["iscrowd"] for each in chosen) / max(1, len(chosen)) * likely.sum()
        share = kept / max(1, likely.sum() + np.sum(~likely & (sizes[:, 2] < group.centre[2])))
        if share < MIN_AGREEING and not self.unsorted:
            cause = f"only {share:.0%} of the objects found of {name!r} are alike"
            raise InputError(f"{cause}; pass --unsorted if the photos show defective parts too, or else {SUPPLY}")

    def _as_labelled(self, found: Sequence[_Object], part_area: float) -> None:
        """Take objects without comparing them. A photo's pieces are one part if they add up to no more."""
        examples = []
        for _, members in groupby((each for each in found if each.is_clear), lambda each: id(each.record)):
            first, *others = own = list(members)
            if others and sum(each.rough.area for each in own) < 1.4 * part_area:
                first.rough = joined_masks([each.rough for each in own])
                first.box, own = _padded(OrientedBox.of_mask(first.rough)), [first]
                for other in others:
                    other.forget()
            examples += [each for each in own if 0.1 * part_area < each.rough.area < 1.6 * part_area]
        self._take_as_they_are(evenly(examples, self.max_cutouts))

    def _from_boxes(self, records: Sequence[Record], category_id: int, name: str) -> None:
        boxed = []
        for record in records:
            rough = [(each, annotation_region(record, each)) for each in record["annotations"]]
            for annotation, mask in rough:
                if "box" in annotation and annotation["category_id"] == category_id and not annotation["iscrowd"]:
                    shared = sum(mask.shared_area(other) for _, other in rough if other is not mask)
                    is_clear = shared < 0.25 * mask.area and not is_cut(mask, record)
                    boxed.append(_Object(record, annotation, mask, OrientedBox(*annotation["box"]), is_clear))
        if self.max_cutouts is None:  # the images themselves are trained on, so every part needs its mask
            self._take_as_they_are(boxed)
            return
        for each in boxed:
            each.leave(good=not each.annotation["defective"] and not self.unsorted)
        clear = [each for each in boxed if each.is_clear and each.annotation.get("visible_fraction", 1) >= 0.98]
        good = evenly([each for each in clear if not each.annotation["defective"]], self.max_cutouts)
        self._cut_out(good, name)
        self._take_as_they_are(evenly([each for each in clear if each.annotation["defective"]], self.max_cutouts))

    def _check_outlines(self, records: Sequence[Record], category_id: int) -> None:
        """Outlines that the labels give are trusted, but `fit` can learn only one scale."""
        outlined = [
            _Object(record, annotation, mask, OrientedBox.of_mask(mask))
            for record in (records if self.max_cutouts else ())
            for annotation, mask in whole_parts(record)
            if annotation["category_id"] == category_id and not annotation["defective"] and "good" not in annotation
        ]
        if outlined:
            sizes = size_measures(each.rough for each in outlined)
            group = main_group(sizes, UNSORTED if self.unsorted else SORTED._replace(least=SORTED.most))
            for each, size in zip(outlined, sizes, strict=True):
                if not group.holds(size):
                    each.leave(False, group.cause(size))

    def _segment(self, found: Sequence[_Object]) -> list[_Object]:
        """Those that have candidates now."""
        prompts = []
        for _, own in groupby(found, lambda each: id(each.record)):
            members = list(own)
            image = read_record_image(members[0].record)
            prompts += [Prompt(surroundings(image, each.box), each.box) for each in members]
        extents = self.segmenter(prompts) if self.segmenter else [None] * len(prompts)
        counted = tqdm(found, "Cutting out", unit="part", disable=not (self.progress and found))
        for each, (pixels, _), extent in zip(counted, prompts, extents, strict=True):
            for mask in outline_candidates(pixels, each.rough, extent):
                bgra = np.dstack([pixels.within(mask.box), mask.pixels * np.uint8(255)])
                each.candidates.append(replace(mask, pixels=bgra))
            if not each.candidates:
                each.leave(False, "its outline cannot be told from the background")
        return [each for each in found if each.candidates]

    def _take_as_they_are(self, found: Sequence[_Object]) -> None:
        for start in range(0, len(found), MAX_CUTOUTS):  # bounds memory
            for each in self._segment(found[start : start + MAX_CUTOUTS]):
                whole = {"visible_fraction": 1.0} if each.is_clear else {}
                each.set_mask(each.candidates[0].opaque(), iscrowd=0, good=True, left_out=None, **whole)
                each.candidates.clear()

    def _cut_out(self, found: Sequence[_Object], name: str, log_area: float | None = None) -> None:
        """Accept those that agree. Without labels, an odd one that is well above ``log_area`` is several good parts."""
        if not (found := self._segment(found)):
            return
        may_be_piles = log_area is not None
        mended = without_false_holes([each.candidates[0].opaque() for each in found])
        for each, mask in zip(found, mended, strict=True):
            each.candidates[0].pixels[..., 3] = mask.pixels * np.uint8(255)
        chosen, causes, overlap, distance = agree(
            [each.candidates for each in found], UNSORTED if self.unsorted else SORTED
        )
        if overlap < MIN_SHAPE_IOU or (may_be_piles and distance > MAX_SHAPE_DISTANCE):
            unlike = f"the objects found of {name!r} differ too much in shape, as piles or pieces of a machine do"
            raise InputError(f"{unlike}; {SUPPLY}")
        for each, index, cause in zip(found, chosen, causes, strict=True):
            if cause:
                is_parts = log_area is None or np.log(each.rough.area) > log_area + 0.3
                each.leave(is_parts and not self.unsorted, cause)
            else:
                each.set_mask(
                    each.candidates[index].opaque(), iscrowd=0, good=True, left_out=None, visible_fraction=1.0
                )


def _padded(box: OrientedBox) -> OrientedBox:
    """Colour tends to miss a part's rim."""
    return box._replace(length=1.03 * box.length, width=box.width + 0.03 * box.length)
