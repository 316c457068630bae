"""The one image reader and writer. An image is (H, W, 3) uint8 in BGR order, as OpenCV has it."""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import FileError, InputError

MAX_PIXELS = 64_000_000
#: Includes formats that cannot be read, so that such a photo is an error and is not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".gif", ".jp2"}
    | {".avif", ".heic", ".heif", ".dng"}
)


def list_files(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Matching files in a folder and its subfolders, by name. Hidden files and folders are passed over."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(name.startswith(".") for name in path.relative_to(folder).parts)
    )


def read_image(path: str | Path) -> np.ndarray:
    """Read an image the way a viewer shows it: turned by its EXIF tag, with white behind transparency."""
    try:
        data = Path(path).read_bytes()
        with Image.open(BytesIO(data)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
                raise InputError("it holds several pages or frames; save each as its own image")
            if image.format in ("PNG", "TIFF", "PPM") and not image.has_transparency_data:
                # These can be deeper than 8 bits, which Pillow drops from colour images.
                pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
                if pixels is None:
                    raise InputError(f"the {image.format} is damaged or ends early")
                return as_bgr(pixels)
            ImageOps.exif_transpose(image, in_place=True)
            if image.has_transparency_data:
                rgba = np.asarray(image.convert("RGBA"))
                return as_bgr(rgba[..., [2, 1, 0, 3]])
            return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    except UnidentifiedImageError:
        raise FileError(path, "not an image in a supported format (JPEG, PNG, TIFF, BMP, WebP)") from None
    except (OSError, ValueError, SyntaxError, cv2.error, Image.DecompressionBombError) as error:
        raise FileError(path, getattr(error, "strerror", None) or str(error)) from None


def as_bgr(pixels: np.ndarray) -> np.ndarray:
    """Bring a grey, BGR or BGRA array of uint8, uint16 or floats to (H, W, 3) uint8."""
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if pixels.ndim not in (2, 3) or channels not in (1, 3, 4) or not pixels.size:
        raise InputError(f"an image must have the shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}")
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise InputError(f"{pixels.shape[1]}x{pixels.shape[0]} is over the limit of {MAX_PIXELS:,} pixels")
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.astype(np.float32) * (255 / _white(pixels))).astype(np.uint8)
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


def resize(image: np.ndarray, scale: float) -> np.ndarray:
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def write_image(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
