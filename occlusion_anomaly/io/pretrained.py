"""Pretrained weights, from the Hugging Face hub or from a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import FileError

MAX_TIMEOUT = 86_400  # seconds


def configure_hub() -> None:
    """Call this before anything downloads from the hub."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    # A time-out of years, set to mean "never", overflows in the client whenever a connection is not made at once.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT)


def pretrained_folder(source: str, files: Sequence[str], option: str) -> Path:
    """A folder that holds ``files``. ``source`` is one, or a model's name. ``option`` is how `fit` takes a folder."""
    configure_hub()
    if Path(source).is_absolute() or Path(source).is_dir():
        if missing := [name for name in files if not Path(source, name).is_file()]:
            raise FileError(Path(source, missing[0]), "no such weights file")
        return Path(source)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        for name in files:
            cached = try_to_load_from_cache(source, name)
            path = cached if isinstance(cached, str) else hf_hub_download(source, name)
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        fix = f"without a network, copy its {' and '.join(files)} into a folder here and pass that to `fit {option}`"
        raise FileError(source, f"cannot download it from huggingface.co ({type(error).__name__}); {fix}") from None
    return Path(path).parent
