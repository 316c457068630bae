"""From an image file's bytes to its pixels, as a viewer shows them. Damage is an error, never a grey patch."""

import re
from io import BytesIO

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from ..errors import InputError

MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF")
ORIENTATION = 0x0112  # the EXIF tag
MAX_SPARE_BYTES = 8  # that some cameras leave before a JPEG's markers


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def read_header(data: bytes) -> Image.Image:
    """Through Pillow's registry, since Ultralytics replaces ``Image.open`` with a function that installs packages."""
    Image.init()
    for opener, accepts in (Image.OPEN[name] for name in FORMATS if name in Image.OPEN):
        if accepts and accepts(data[:16]) is True:
            image = opener(BytesIO(data), "")
            check_size(*image.size)
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError("it holds several pages or frames; save each as its own image")
            return image
    raise InputError("not an image in a supported format (JPEG, PNG, TIFF, BMP, WebP)")


def _orientation(image: Image.Image) -> int:
    """Pillow turns a TIFF by itself. Asking a PNG for a tag that it lacks would decode it."""
    return image.getexif().get(ORIENTATION, 1) if image.format != "TIFF" and "exif" in image.info else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    return image.size[::-1] if _orientation(image) > 4 else image.size


def decode(data: bytes) -> np.ndarray:
    """Grey, BGR or BGRA, at the depth that the file has."""
    image = read_header(data)
    transparent = image.mode[-1] in "Aa" or "transparency" in image.info
    if image.format in ("JPEG", "MPO"):
        pixels = _checked_jpeg(data)
        if pixels is not None and image.mode != "CMYK" and _orientation(image) == 1:
            return pixels
    elif image.format in ("PNG", "TIFF", "PPM") and not transparent and image.mode != "CMYK":
        # These can be deeper than 8 bits, which Pillow drops from colour images.
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        if pixels is None:
            raise InputError(f"the {image.format} is damaged or ends early")
        if image.format == "TIFF":
            image.load()  # OpenCV leaves the strips that it cannot read black
        return pixels
    image.load()
    shown = ImageOps.exif_transpose(image).convert("RGBA" if transparent else "RGB")
    return cv2.cvtColor(np.asarray(shown), cv2.COLOR_RGBA2BGRA if transparent else cv2.COLOR_RGB2BGR)


def _checked_jpeg(data: bytes) -> np.ndarray | None:
    """None if libjpeg objects to something that leaves the pixels whole, such as padding or an odd header.

    Pillow and OpenCV pass over its warnings, and make up the pixels that are lost.
    """
    try:
        return simplejpeg.decode_jpeg(data, "BGR", strict=True)
    except ValueError as error:
        if spare := re.search(r"(\d+) extraneous bytes before marker 0x(d[0-79])", str(error)):
            excess = int(spare[1]) - MAX_SPARE_BYTES
            if excess <= 0 or bytes(excess) + bytes.fromhex(f"ff{spare[2]}") in data:
                return None
        elif "extraneous" in str(error) or not re.search("corrupt|premature|marker", str(error), re.IGNORECASE):
            return None
        raise InputError(f"the JPEG is damaged or truncated ({error})") from None
