"""The surface score: how unlike the good parts a part's oddest spot is, at the resolution of the photo.

The head sees a large part shrunk, where a small spot is as faint as dust. What dust and glints the good parts have is
learned from their photos.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ..structures.regions import Region, distance_to, with_border
from ..structures.resizing import resize
from .config import SURFACE_SCORE, PostprocessingConfig, SurfaceModel
from .detections import Detection

MAX_ZOOM = 2.5  # times the network's resolution
SPOT, SURROUND = 1.0, 4.0  # the standard deviations of the two blurs whose difference is the local contrast
STRIDE, TOP_CELLS = 2, 4
COMPONENTS, NOISE = 8, 1e-4  # the variance that every component has at least
#: In logarithms a shadow changes no contrast. The offset keeps the noise of dark pixels down.
_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + 24)
_PAIRS = np.triu_indices(4)


def finest_zoom(image_scale: float) -> float:
    """The pixels that the surface is examined in, per network pixel."""
    return float(np.clip(1 / (image_scale or 1), 1, MAX_ZOOM))


def local_contrasts(image: np.ndarray, detection: Detection, zoom: float) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) contrasts, and the bool grid over the mask's box that has them. The outline itself has none."""
    assert detection.view
    x, y, width, height = detection.region.box
    pixels, mask = np.ascontiguousarray(image[y : y + height, x : x + width]), detection.region.pixels.view(np.uint8)
    if abs((factor := zoom / detection.view.scale) - 1) > 0.03:
        pixels, mask = resize(pixels, factor), resize(mask, factor)
    depth = distance_to(with_border(mask, 1) == 0)[1:-1, 1:-1]
    inner, grid = depth > zoom, depth[::STRIDE, ::STRIDE] > zoom + 1
    masked = cv2.cvtColor(cv2.LUT(pixels, _LOGARITHMS), cv2.COLOR_BGR2BGRA) * inner[..., None]
    spot = cv2.GaussianBlur(masked, (0, 0), SPOT)[::STRIDE, ::STRIDE]
    surround = cv2.GaussianBlur(spot, (0, 0), np.sqrt(SURROUND**2 - SPOT**2) / STRIDE)[grid]
    spot = spot[grid]
    return spot[:, :3] / spot[:, 3:] - surround[:, :3] / surround[:, 3:], grid


def _log_density(contrasts: np.ndarray, model: SurfaceModel) -> np.ndarray:
    """Of each contrast's likeliest component."""
    values = np.vstack([np.ones(len(contrasts), np.float32), contrasts.T])
    return (np.array(model.components, np.float32) @ (values[_PAIRS[0]] * values[_PAIRS[1]])).max(0)


def fit_surface(contrasts: Sequence[np.ndarray], zoom: float) -> SurfaceModel:
    """From the `local_contrasts` of a class's good parts. Their densest tenth gets a log density of 0 or more."""
    from sklearn.mixture import GaussianMixture

    pooled = np.vstack([np.zeros((COMPONENTS, 3)), *contrasts])
    pooled = pooled[:: len(pooled) // 40_000 + 1]
    mixture = GaussianMixture(min(COMPONENTS, len(pooled) // 200 + 1), reg_covar=NOISE, random_state=0).fit(pooled)
    forms = []
    for weight, mean, precision in zip(mixture.weights_, mixture.means_, mixture.precisions_, strict=True):
        centred = np.column_stack([-mean, np.eye(3)])
        form = -centred.T @ precision @ centred / 2
        form[0, 0] += np.log(weight) + np.linalg.slogdet(precision)[1] / 2
        forms.append((2 * form - np.diag(form.diagonal()))[_PAIRS])
    factors = np.array(forms)
    factors[:, 0] -= np.quantile(_log_density(pooled, SurfaceModel(zoom, tuple(forms))), 0.9)
    return SurfaceModel(zoom, tuple(map(tuple, factors.round(4).tolist())))


def with_surface_score(detection: Detection, image: np.ndarray, config: PostprocessingConfig) -> Detection:
    """``image`` is the photo that the detection is in, with its channels in the model's order."""
    if not (detection.view and config.surfaces and SURFACE_SCORE in config.rule.weights):
        return detection
    model = config.surfaces[detection.category_id]
    contrasts, grid = local_contrasts(image, detection, model.zoom)
    surprise: np.ndarray = np.zeros(grid.shape, np.float32)
    surprise[grid] = np.sqrt(np.maximum(0, -_log_density(contrasts, model)))
    surprise = cv2.blur(surprise, (2, 2))
    worst = np.partition(surprise, -min(TOP_CELLS, surprise.size), axis=None)[-TOP_CELLS:].mean()
    spots = cv2.resize((surprise > 0.8 * worst).view(np.uint8), detection.region.box[2:]).view(bool)
    place = Region(detection.region.x, detection.region.y, spots)
    return detection.with_score(SURFACE_SCORE, float(np.log(max(worst, 1))), "surface", place, config)
