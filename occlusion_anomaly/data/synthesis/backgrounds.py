"""Backgrounds for scenes, made from the background of the users' own photos."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...structures import poses
from ...structures.morphology import nearest_colours
from ...structures.regions import distance_to
from .sampling import log_uniform, pick, smooth_noise


def empty_backgrounds(images: Sequence[np.ndarray], parts: Sequence[np.ndarray], margin: float) -> list[np.ndarray]:
    """The photos without their ``parts`` (bool) and ``margin`` pixels of shadow.

    Where the other photos show the same machine, they show what lies under a part. What is left gets the
    surrounding tone and the background's own grain.
    """
    distances = (distance_to(each) for each in parts)
    clear = [distance > min(margin, distance.max() / 2) for distance in distances]
    emptied = []
    for image, free in zip(images, clear, strict=True):
        if free.all() or not free.any():
            emptied.append(image)
            continue
        ring, known = free & (distance_to(~free) < margin), free.copy()
        # Another photo is of use if it tells what lies around the parts better than a blur of this one does.
        blur_error = cv2.absdiff(image, cv2.blur(image, (31, 31)))[ring].mean()
        others = [
            pair for pair in zip(images, clear, strict=True) if pair[0].shape == image.shape and (pair[1] & ring).any()
        ]
        errors = [sum(cv2.mean(cv2.absdiff(image, other), (own & ring).view(np.uint8))) / 3 for other, own in others]
        image = image.copy()
        for index in np.argsort(errors):
            if errors[index] < 0.9 * blur_error:
                other, own = others[index]
                cv2.copyTo(other, (own & ~known).view(np.uint8), image)
                known |= own
        emptied.append(image if known.all() else _inpainted(image, known))
    return emptied


def _inpainted(image: np.ndarray, clear: np.ndarray) -> np.ndarray:
    weight = clear.astype(np.float32)[..., None]
    tone = cv2.blur(image * weight, (15, 15)) / (cv2.blur(weight, (15, 15))[..., None] + 1e-6)
    grain = (image - tone) * weight
    limit = 4 * np.median(abs(grain[::4, ::4][clear[::4, ::4]])) + 1 if clear[::4, ::4].any() else 0
    grain = grain.clip(-limit, limit)  # an edge of the machine is no grain
    filled = clear.copy()
    for _ in range(12):
        shift = np.random.randint(image.shape[0]), np.random.randint(image.shape[1])
        fresh = np.roll(clear, shift, (0, 1)) & ~filled
        grain[fresh] = np.roll(grain, shift, (0, 1))[fresh]
        filled |= fresh
    patch = cv2.blur(nearest_colours(tone, clear), (31, 31)) + grain
    return np.where(clear[..., None], image, np.clip(patch, 0, 255).astype(np.uint8))


def background_colour(image: np.ndarray) -> np.ndarray:
    return np.median(image[::16, ::16], axis=(0, 1))


def draw_background(backgrounds: list[np.ndarray], size: int) -> np.ndarray:
    """A square of background. A line's belt never looks quite like the photos', so its light and grain vary."""
    background = pick(backgrounds)
    height, width = background.shape[:2]
    zoom = log_uniform(0.8, 1.4)
    angle = pick((0, 0, 90, 180, np.random.uniform(0, 360)))
    origin = poses.translation(-np.random.uniform(0, width), -np.random.uniform(0, height))
    matrix = poses.translation(size / 2, size / 2) @ poses.rotation(angle) @ poses.scaling(zoom, zoom) @ origin
    pixels = poses.warp(background, matrix, (size, size), cv2.INTER_NEAREST, cv2.BORDER_REFLECT)
    if np.random.rand() < 0.3:  # an even belt of the same colour
        colour = background_colour(pixels)
        pixels = cv2.add(cv2.subtract(pixels, cv2.blur(pixels, (9, 9)), dtype=cv2.CV_16S), colour, dtype=cv2.CV_8U)
    light = 1 + np.random.uniform(0, 0.06) * smooth_noise((size, size), size / 2)
    if np.random.rand() < 0.4:
        light += np.random.uniform(0, 0.1) * smooth_noise((size, size), log_uniform(2, 8))
    tint = np.exp(np.random.normal(0, 0.1) + np.random.normal(0, 0.025, 3))
    return cv2.multiply(pixels, cv2.merge([light * float(channel) for channel in tint]), dtype=cv2.CV_8U)
