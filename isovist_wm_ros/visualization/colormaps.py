"""Colors for depth images and latent features."""

import numpy as np

from isovist_wm_ros.isovist import Grid

UNOBSERVED_COLOR = (70, 70, 70)
NO_RETURN_COLOR = (190, 220, 255)

_NEAR_TO_FAR_COLORS = np.array(
    [(255, 245, 150), (250, 140, 30), (190, 40, 90), (80, 15, 120), (10, 5, 40)]
)
_RAMP = [np.interp(np.linspace(0, 4, 254), range(5), channel) for channel in _NEAR_TO_FAR_COLORS.T]
_PALETTE = np.vstack([np.transpose(_RAMP), NO_RETURN_COLOR, UNOBSERVED_COLOR]).astype(np.uint8)


def colorize_depth(depth: np.ndarray, grid: Grid) -> np.ndarray:
    """Return uint8 RGB: yellow (near) to black on a log scale, blue for +inf and gray for NaN."""
    min_range = grid.max_range / 100
    indices = np.log10(depth.clip(min_range, grid.max_range) / min_range) * (253 / 2)
    indices[np.isposinf(depth)] = 254
    indices[np.isnan(depth)] = 255
    return _PALETTE.take(indices.astype(np.uint8), axis=0)


def colorize_features(features: np.ndarray) -> np.ndarray:
    """Return (..., 3) uint8 RGB for (..., F) features; black where all features are zero.

    The random projection is fixed, so a cell keeps its color from one image to the next.
    """
    projection = np.random.default_rng(0).normal(size=(features.shape[-1], 3))
    norms = np.linalg.norm(features, axis=-1, keepdims=True)
    colors = 127.5 * (1 + np.tanh(features @ projection / np.maximum(norms, 1e-9)))
    return np.where(norms > 0, colors, 0).astype(np.uint8)
