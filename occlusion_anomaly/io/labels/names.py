"""What people mean by the names of folders, classes and flags: a split, good parts, or defective ones."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import InputError
from .dataset import Split

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val")
GOOD = {"good", "ok", "okay", "normal", "pass", "passed", "conforming", "intact", "io", "gut", "良品"}
DEFECTIVE = re.compile(
    r"abnormals?|anomal(y|ies|ous)|bad|broken|cracked|damaged?|defe[ck]t(s|ed|ives?|uoso|ueux)?|fail(s|ed|ures?)?"
    r"|fault(s|y)?|flaw(s|ed)|ko|ng|nio|nok|reject(s|ed)?|scrap"
    r"|scratched|chipped|dented|rotten|spoiled|mou?ldy|ausschuss|schlecht|不良品?"
)
NEGATION = re.compile(r"(?:not?n?|without|un)(.+)|(.+?)(?:free|less)")
NO_DEFECT = {"", "none", "undefined", "no", "false", "na", "null"}  # what tools write for an attribute left unset


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name).replace(".", ""))
    return re.findall(r"[^\W\d_]+", spaced.lower())


def _is_defective(word: str) -> bool | None:
    if word in GOOD or DEFECTIVE.fullmatch(word):
        return word not in GOOD
    if (negated := NEGATION.fullmatch(word)) and (plain := _is_defective(negated[1] or negated[2])) is not None:
        return not plain
    return None


def quality_of(name: str) -> tuple[bool | None, str]:
    """Whether a name says defective, good (False) or neither (None), and the rest of it: "bad_forks" gives "forks"."""
    words = _words(name)
    for count in (2, 1):  # "not ok" is not "ok"
        for start in range(len(words) - count + 1):
            if (defective := _is_defective("".join(words[start : start + count]))) is not None:
                return defective, " ".join(words[:start] + words[start + count :])
    return None, name


def same_name(first: str, second: str) -> bool:
    return "".join(_words(first)).removesuffix("s") == "".join(_words(second)).removesuffix("s")


def says_defective(folders: Iterable[str]) -> bool:
    return any(quality_of(name)[0] for name in folders)


def defect_name(value: Any) -> str | None:
    """The kind of defect that an attribute names, if it names one."""
    text = "" if value in (None, False, 0) else str(value)
    unset = re.sub(r"[\W_]", "", text.lower()) in NO_DEFECT or quality_of(text) == (False, "")
    return None if unset else text


def split_named(name: str) -> str | None:
    """For a folder such as ``train``, ``val2017`` or ``test_set``, or a file's stem such as ``instances_Train``."""
    words = [word for word in _words(name) if word not in ("instances", "annotations", "coco", "set", "data", "images")]
    return SPLITS.get(words[0]) if len(words) == 1 else None


def split_of(names: Iterable[str]) -> str | None:
    return next(filter(None, map(split_named, names)), None)


def in_split(splits: Mapping[Path, Collection[str | None]], split: Split) -> list[Path]:
    """Training takes ``train``; testing takes ``test``, or else ``val``. Failing those, the files of no split."""
    for wanted in ("train", None) if split == "train" else ("test", "val", None):
        if chosen := [path for path, own in splits.items() if wanted in own]:
            return chosen
    if splits:
        raise InputError(f"it has splits, but none to {split} on; name the folder of the one that you mean")
    return []


def type_named(names: Sequence[str], types: Sequence[str]) -> int:
    """Which of the part ``types`` the defective examples under these folder or class ``names`` are of."""
    rests = [quality_of(name)[1] for name in names]
    matches = [
        i for i, each in enumerate(types) if any(rest and same_name(rest, quality_of(each)[1]) for rest in rests)
    ]
    if len(types) > 1 and len(matches) != 1:
        raise InputError(f"{'/'.join(names)} does not say which of the types {', '.join(types)} it shows")
    return matches[0] if matches else 0


def comparable(file_name: str) -> str:
    """Windows ignores case, and macOS stores accents in another form."""
    return unicodedata.normalize("NFC", file_name).casefold()
