"""The one image reader and writer. An image is (H, W, 3) uint8 in BGR order, as OpenCV has it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import FileError, InputError
from .files import write_bytes

MAX_PIXELS = 64_000_000
#: Includes formats that cannot be read, so that such a photo is an error and is not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".gif", ".jp2"}
    | {".avif", ".heic", ".heif", ".dng"}
)


def list_files(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Matching files in a folder and its subfolders, by name. Hidden files and folders are passed over."""
    found = []
    for root, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        above = {each.resolve() for each in (Path(root), *Path(root).parents)}  # a link to one of these is a loop
        folders[:] = [name for name in folders if name[0] != "." and Path(root, name).resolve() not in above]
        found += [Path(root, name) for name in names if name[0] != "." and Path(name).suffix.lower() in suffixes]
    return sorted(found)


def _refuse(error: OSError) -> None:
    raise FileError(error.filename, error.strerror or str(error))


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            _check_size(*image.size)
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError("it holds several pages or frames; save each as its own image")
            yield image
    except UnidentifiedImageError:
        raise FileError(path, "not an image in a supported format (JPEG, PNG, TIFF, BMP, WebP)") from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, cv2.error, Image.DecompressionBombError) as error:
        raise FileError(path, getattr(error, "strerror", None) or str(error)) from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def image_size(path: str | Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give."""
    with _opened(path) as image:
        # Pillow turns a TIFF by itself. Asking a PNG for its tag would decode it.
        tagged = image.format != "TIFF" and "exif" in image.info
        return image.size[::-1] if tagged and image.getexif().get(ExifTags.Base.Orientation, 1) > 4 else image.size


def _decode(path: str | Path, image: Image.Image) -> np.ndarray:
    if image.format in ("PNG", "TIFF", "PPM") and not image.has_transparency_data and image.mode != "CMYK":
        # These can be deeper than 8 bits, which Pillow drops from colour images.
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        if pixels is None:
            raise InputError(f"the {image.format} is damaged or ends early")
        if image.format == "TIFF":
            image.load()  # OpenCV leaves the strips that it cannot read black
        return pixels
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        return cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    return cv2.cvtColor(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), cv2.COLOR_RGB2BGR)


def read_image(path: str | Path, white_level: int = 0) -> np.ndarray:
    """Read an image the way a viewer shows it: turned by its EXIF tag, with white behind transparency."""
    with _opened(path) as image:
        return as_bgr(_decode(path, image), white_level)


def common_white_level(paths: Sequence[Path]) -> int:
    """The white level of the 16-bit files among up to 40 of ``paths``, or 0 if there are none."""
    deep = [path for path in paths if path.suffix.lower() in (".png", ".tif", ".tiff", ".pgm", ".ppm")]
    levels = [0]
    for path in deep[:: len(deep) // 40 + 1]:
        with suppress(FileError), _opened(path) as image:  # whoever reads it in earnest reports it
            if (pixels := _decode(path, image)).dtype == np.uint16:
                levels.append(_white(pixels))
    return max(levels)


def as_bgr(pixels: np.ndarray, white_level: int = 0) -> np.ndarray:
    """Bring a grey, BGR or BGRA array of uint8, uint16 or floats to (H, W, 3) uint8.

    In a uint16 array white is at least ``white_level``, so that a dark frame is not taken for a shallower one.
    """
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channels not in (1, 3, 4) or not pixels.size:
        raise InputError(f"an image must have the shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}")
    _check_size(pixels.shape[1], pixels.shape[0])
    if pixels.dtype != np.uint8:
        layers = [pixels[..., :3], pixels[..., 3]] if channels == 4 else [pixels]
        whites = [max(_white(each), white_level * (pixels.dtype == np.uint16)) for each in layers]
        scaled = [np.rint(each * np.float32(255 / white)) for each, white in zip(layers, whites, strict=True)]
        pixels = np.dstack(scaled).astype(np.uint8)
    if channels == 4:
        opacity = pixels[..., 3:] / np.float32(255)
        return np.rint(pixels[..., :3] * opacity + 255 * (1 - opacity)).astype(np.uint8, order="C")
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if channels == 1 else np.ascontiguousarray(pixels)


def _white(pixels: np.ndarray) -> int:
    """The value of white. Cameras store 12 bits in 16, so the depth is the smallest that holds the data."""
    levels = {"f": (1, 255), "u": (255, 4095, 65535), "i": (255, 4095, 65535)}.get(pixels.dtype.kind, ())
    low, high = pixels.min(), pixels.max()
    for white in levels:
        if low >= 0 and high <= white:
            return white
    raise InputError(f"{pixels.dtype} pixels from {low} to {high} are not an 8-, 12- or 16-bit or a 0-to-1 image")


def encode_jpeg(image: np.ndarray) -> bytes:
    """For showing, not for judging."""
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()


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
