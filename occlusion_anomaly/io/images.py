"""The one image reader and writer. An image is (H, W, 3) uint8 in BGR order, as OpenCV has it."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np

from ..errors import FileError, InputError
from .decoding import check_size, decode, read_header, upright_size
from .files import read_bytes, write_bytes
from .output_folder import outputs_among

#: Most of these are TIFF files inside, whose first page is only a preview.
RAW_SUFFIXES = frozenset(
    {".dng", ".raw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".srf", ".sr2", ".orf", ".rw2", ".raf", ".pef"}
    | {".srw", ".x3f", ".3fr", ".iiq", ".rwl"}
)
#: Includes formats that cannot be read, so that such a photo is an error and is not passed over.
IMAGE_SUFFIXES = RAW_SUFFIXES | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pnm", ".gif"}
    | {".jp2", ".avif", ".heic", ".heif", ".jxl", ".exr", ".tga"}
)
#: A JPEG comment, by which our drawings are known wherever they are copied.
DRAWING_HEADER = b"\xff\xfe\x00\x1cdrawn by occlusion-anomaly"
KEPT_QUALITY = 97  # of the JPEG frames that are kept to be trained on
HOT_PIXELS = 1e-4  # the share of an image's values that may lie above its white


def list_files(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Matching files in a folder and its subfolders, by name. Hidden ones and our own outputs are passed over."""
    found = []
    for root, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        above = {each.resolve() for each in (Path(root), *Path(root).parents)}  # a link to one of these is a loop
        wanted = {name for name in (*folders, *names) if name[0] != "."} - outputs_among(Path(root))
        folders[:] = [name for name in folders if name in wanted and Path(root, name).resolve() not in above]
        found += [Path(root, name) for name in names if name in wanted and Path(name).suffix.lower() in suffixes]
    return sorted(found)


def _refuse(error: OSError) -> None:
    raise FileError(error.filename, error.strerror or str(error))


@contextmanager
def _contents(path: str | Path, data: bytes | None = None) -> Iterator[bytes]:
    """What goes wrong in the block is an error that names the file."""
    data = read_bytes(Path(path)) if data is None else data
    try:
        if Path(path).suffix.lower() in RAW_SUFFIXES:
            raise InputError("raw photos cannot be read; save it as PNG, TIFF or JPEG")
        if DRAWING_HEADER in data[:64]:
            raise InputError("it is a drawing of an earlier run's verdicts, not a photo")
        yield data
    except (OSError, ValueError, SyntaxError, TypeError, IndexError, EOFError, struct.error, cv2.error) as error:
        raise FileError(path, str(error)) from None
    except MemoryError:
        raise FileError(path, "there is not enough memory to decode it") from None


def image_size(path: str | Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give."""
    with _contents(path) as data:
        return upright_size(read_header(data))


def read_image(path: str | Path, white_level: int = 0, data: bytes | None = None) -> np.ndarray:
    """Read an image the way a viewer shows it: turned by its EXIF tag, with white behind transparency.

    ``data`` stands in for the file's bytes.
    """
    with _contents(path, data) as content:
        return as_bgr(decode(content), white_level)


def common_white_level(paths: Sequence[Path]) -> int:
    """The white level of the 16-bit files among up to 40 of ``paths``, or 0 if there are none."""
    deep = [path for path in paths if path.suffix.lower() in (".png", ".tif", ".tiff", ".pgm", ".ppm")]
    levels = [0]
    for path in deep[:: len(deep) // 40 + 1]:
        with suppress(FileError), _contents(path) as data:  # whoever reads it in earnest reports it
            if (pixels := decode(data)).dtype == np.uint16:
                levels.append(_white(pixels))
    return max(levels)


def as_bgr(pixels: np.ndarray, white_level: int = 0) -> np.ndarray:
    """Bring a grey, BGR or BGRA array of uint8, uint16 or floats to (H, W, 3) uint8.

    In a uint16 array white is at least ``white_level``, so that a dark frame is not taken for a shallower one.
    """
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channels not in (1, 3, 4) or not pixels.size:
        raise InputError(f"an image must have the shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}")
    check_size(pixels.shape[1], pixels.shape[0])
    if pixels.dtype != np.uint8:
        layers = [pixels[..., :3], pixels[..., 3]] if channels == 4 else [pixels]
        whites = [max(_white(each), white_level * (pixels.dtype == np.uint16)) for each in layers]
        scaled = [np.rint(each * np.float32(255 / white)) for each, white in zip(layers, whites, strict=True)]
        pixels = np.dstack(scaled).clip(0, 255).astype(np.uint8)
    if channels == 4:
        opacity = pixels[..., 3:] / np.float32(255)
        return np.rint(pixels[..., :3] * opacity + 255 * (1 - opacity)).astype(np.uint8, order="C")
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if channels == 1 else np.ascontiguousarray(pixels)


def _white(pixels: np.ndarray) -> int:
    """The value of white. Cameras store 10, 12 or 14 bits in 16, so the depth is the smallest that holds the data."""
    levels = {"f": (1, 255), **dict.fromkeys("ui", (255, 1023, 4095, 16383, 65535))}.get(pixels.dtype.kind, ())
    low, high = pixels.min(), pixels.max()
    for white in levels:
        if low >= 0 and np.count_nonzero(pixels > white) <= 3 + HOT_PIXELS * pixels.size:
            return white
    raise InputError(f"{pixels.dtype} pixels from {low} to {high} are not an 8- to 16-bit or a 0-to-1 image")


def encode_jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    """At the default ``quality``, for showing and not for judging."""
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def encode_drawing(image: np.ndarray) -> bytes:
    """A JPEG that `read_image` refuses, so that outlines and labels are never judged as if they were on the parts."""
    data = encode_jpeg(image)
    end = 4 + int.from_bytes(data[4:6], "big")  # of the JFIF segment, which must come first
    return data[:end] + DRAWING_HEADER + data[end:]


def write_image(path: Path, image: np.ndarray) -> None:
    write_bytes(path, cv2.imencode(path.suffix, image)[1].tobytes())


def read_region(path: Path) -> np.ndarray:
    """A mask image as (H, W) bool: white, or its lighter value, is inside."""
    grey = read_image(path).max(2)
    inside = grey > grey.max() / 2
    if not inside.any():
        raise FileError(path, "it is all black; paint the region to inspect white")
    if np.mean((grey > 0.25 * grey.max()) & (grey < 0.75 * grey.max())) > 0.1:
        raise FileError(path, "it is no mask; paint the region to inspect white, and all else black")
    return inside
