"""Labelled images, as every reader gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...errors import InputError

Split = Literal["train", "test"]


def singular(name: str) -> str:
    return name.casefold().removesuffix("s")


@dataclass(frozen=True)
class Dataset:
    """``records`` are Detectron2 dataset dicts whose ``category_id`` indexes ``categories``."""

    records: list[dict[str, Any]]
    categories: list[str]
    left_out: dict[str, str] = field(default_factory=dict)  #: file name -> why

    def with_categories(self, categories: Sequence[str]) -> "Dataset":
        """Number the classes as ``categories`` does, such as those of the training split. "Forks" is "fork"."""
        numbers = {
            name: index
            for name in self.categories
            for index, each in enumerate(categories)
            if singular(name) == singular(each)
        }
        numbers |= {name: index for index, name in enumerate(categories)}
        if unknown := set(self.used_categories) - numbers.keys():
            raise InputError(f"the labels use the categories {sorted(unknown)}, which the training data lacks")

        def renumbered(annotation: dict[str, Any]) -> dict[str, Any]:
            return {**annotation, "category_id": numbers[self.categories[annotation["category_id"]]]}

        records = [{**record, "annotations": list(map(renumbered, record["annotations"]))} for record in self.records]
        return replace(self, records=records, categories=list(categories))

    @property
    def used_categories(self) -> list[str]:
        used = {annotation["category_id"] for record in self.records for annotation in record["annotations"]}
        return [self.categories[index] for index in sorted(used)]
