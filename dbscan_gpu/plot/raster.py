"""An artist that paints many points into a depth buffer, at the resolution of each drawing.

It takes tens of nanoseconds a point, where matplotlib's markers take microseconds.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import to_rgba_array

from dbscan_gpu.plot.colours import NOISE_COLOUR, PALETTE
from dbscan_gpu_kernels.common.arrays import compute_column_bounds, split_into_blocks
from dbscan_gpu_kernels.contract import Array

# A pixel keeps its largest key: a point's nearness to the viewer above the bits of its colour.
COLOUR_BITS, NEARNESS_BITS = 4, 26
# Indexed by a key's colour bits. Noise has no nearness, so that it hides no cluster.
EMPTY_KEY, NOISE_KEY, FIRST_PALETTE_KEY = 0, 1, 2
PIXEL_VALUES = to_rgba_array(["none", NOISE_COLOUR, *PALETTE])
PIXEL_VALUES = np.rint(255 * PIXEL_VALUES).astype(np.uint8).view(np.uint32).ravel()

# The temporaries of a block of this many points stay in the cache.
BLOCK_POINTS = 2**14


class PointRaster(Artist):
    """Discs of `diameter` typographic points. A negative colour index is noise.

    On 2-D axes, a third column of `points` is the height, and the highest point is visible.
    """

    def __init__(self, points: Array, colour_indices: Array, diameter: float) -> None:
        super().__init__()
        self.points, self.diameter = np.array(points, order="C"), diameter
        self.colour_keys = (colour_indices + FIRST_PALETTE_KEY).astype(np.uint8)
        minima, maxima = compute_column_bounds(self.points)
        self.corners = np.array(list(product(*zip(minima, maxima, strict=True))), np.float64)
        self.set(zorder=2, in_layout=False)

    def draw(self, renderer: Any) -> None:
        if not self.get_visible() or self.axes is None:
            return
        magnification = renderer.get_image_magnification()
        left, bottom, width, height = (round(v * magnification) for v in self.axes.bbox.bounds)
        diameter = max(round(renderer.points_to_pixels(self.diameter) * magnification), 1)
        # The margin holds the discs whose centres are outside the axes.
        margin = diameter
        origin = np.array([left, bottom]) - margin
        keys = self._paint_centres(origin, (height + 2 * margin, width + 2 * margin), magnification)
        keys = _expand_to_discs(keys, diameter)[margin:-margin, margin:-margin]
        pixels = PIXEL_VALUES.take(keys & (2**COLOUR_BITS - 1)).view(np.uint8)
        context = renderer.new_gc()
        if pixels.size:
            position = left / magnification, bottom / magnification
            renderer.draw_image(context, *position, pixels.reshape(*keys.shape, 4))
        context.restore()
        self.stale = False

    def _project_to_display(self, points: Array) -> tuple[Array, Array | None]:
        """The display coordinates, and the nearness to the viewer if the points have three axes."""
        axes: Any = self.axes
        if axes.name != "3d":
            heights = points[:, 2].astype(np.float64) if points.shape[1] == 3 else None
            return axes.transData.transform(points[:, :2]), heights
        projected = axes.M[:, :3] @ points.T + axes.M[:, 3:]
        projected[:3] /= projected[3]
        return axes.transData.transform(projected[:2].T), -projected[2]

    def _paint_centres(self, origin: Array, shape: tuple[int, int], magnification: float) -> Array:
        """Each pixel's maximum key among the points in it. The first row is at the bottom."""
        height, width = shape
        keys = np.full(height * width, EMPTY_KEY, np.int32)
        _, corner_nearness = self._project_to_display(self.corners)
        for block in split_into_blocks(len(self.points), 1, BLOCK_POINTS):
            positions, nearness = self._project_to_display(self.points[block])
            # Points beyond the margin collect in its outermost pixels, which are cropped.
            x, y = (
                np.fmin(np.fmax(values * magnification - start, 0), count - 1).astype(np.intp)
                for values, start, count in zip(positions.T, origin, (width, height), strict=True)
            )
            block_keys = self.colour_keys[block].astype(np.int32)
            if nearness is not None and corner_nearness is not None:
                fractions = (nearness - corner_nearness.min()) / (np.ptp(corner_nearness) or 1)
                levels = (np.clip(fractions, 0, 1) * 2**NEARNESS_BITS).astype(np.int32)
                block_keys |= (levels << COLOUR_BITS) * (block_keys != NOISE_KEY)
            np.maximum.at(keys, y * width + x, block_keys)
        return keys.reshape(shape)


def _expand_to_discs(keys: Array, diameter: int) -> Array:
    """Spread each key over a disc of `diameter` pixels, except the keys on the border."""
    keys[[0, -1]] = keys[:, [0, -1]] = EMPTY_KEY
    centres = np.flatnonzero(keys)
    centre_keys, expanded = keys.take(centres), keys.ravel()
    for x, y in product(range(diameter), repeat=2):
        if math.dist((x, y), ((diameter - 1) / 2,) * 2) <= diameter / 2:
            offset = (y - diameter // 2) * keys.shape[1] + x - diameter // 2
            # An index that wraps around is in the margin.
            np.maximum.at(expanded, (centres + offset).clip(0, keys.size - 1), centre_keys)
    return keys
