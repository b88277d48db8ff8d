"""A Cartesian frame for each cluster, in which its geometry is measured."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.summary.coordinates import Positions
from dbscan_gpu.analysis.summary.moments import convert_objects, subtract_minima
from dbscan_gpu.analysis.summary.periodic import PeriodicAxis, unwrap_offsets
from dbscan_gpu.metrics.spec import Sphere
from dbscan_gpu_kernels.contract import Array

# A bound on the rounding error of an offset, relative to a period or to the sphere's radius.
RELATIVE_OFFSET_ERROR = 2.0**-47


class FlatFrames(NamedTuple):
    """Offsets from each cluster's lower bounds, unwrapped on the periodic axes."""

    minima: list[Array]
    # (cluster_count, d)
    centre_offsets: Array
    periodic_axes: Mapping[int, PeriodicAxis]

    @property
    def max_error(self) -> float:
        periods = (axis.period for axis in self.periodic_axes.values())
        return RELATIVE_OFFSET_ERROR * max(periods, default=0)

    def compute_offsets(self, points: Array, clusters: Array) -> Array:
        offsets = np.empty(points.shape, order="F")
        for index, (values, minima) in enumerate(zip(points.T, self.minima, strict=True)):
            if axis := self.periodic_axes.get(index):
                differences = axis.wrap_values(values) - minima[clusters]
                offsets[:, index] = unwrap_offsets(differences, axis.period)
            else:
                offsets[:, index] = subtract_minima(convert_objects(values), minima[clusters])
        return offsets

    def compute_coordinates(self, offsets: Array) -> Array:
        """The inverse of `compute_offsets`, for one 2-D point in each cluster."""
        return offsets + np.column_stack(self.minima[:2]).astype(np.float64)


class TangentFrames(NamedTuple):
    """Offsets east and north of each cluster's centre, in the azimuthal equidistant projection.

    Distances from the centre are exact. Others are too long by at most 0.1% within 500 km of it.
    """

    # (cluster_count,), in radians.
    latitudes: Array
    longitudes: Array
    latitude_sines: Array
    latitude_cosines: Array
    # Zero, or NaN for a cluster that has no centre.
    centre_offsets: Array
    sphere: Sphere

    @property
    def max_error(self) -> float:
        return RELATIVE_OFFSET_ERROR * self.sphere.radius

    def compute_offsets(self, points: Array, clusters: Array) -> Array:
        latitudes, longitudes = points.T.astype(np.float64) * _get_radians_per_unit(self.sphere)
        sines, cosines = self.latitude_sines[clusters], self.latitude_cosines[clusters]
        # In terms of differences, which keep their precision in a small cluster.
        latitude_steps = latitudes - self.latitudes[clusters]
        longitude_steps = longitudes - self.longitudes[clusters]
        parallel_radii = np.cos(latitudes)
        sagittas = 2 * parallel_radii * np.sin(longitude_steps / 2) ** 2
        east = parallel_radii * np.sin(longitude_steps)
        north = np.sin(latitude_steps) + sines * sagittas
        up = np.cos(latitude_steps) - cosines * sagittas
        chords = np.hypot(east, north)
        scales = self.sphere.radius * np.arctan2(chords, up) / np.where(chords > 0, chords, 1)
        return np.array([east * scales, north * scales]).T

    def compute_coordinates(self, offsets: Array, clusters: Array | slice = slice(None)) -> Array:
        """The inverse of `compute_offsets`; by default for one point in each cluster."""
        angles = np.hypot(*offsets.T) / self.sphere.radius
        east, north = offsets.T / self.sphere.radius * np.sinc(angles / np.pi)
        sines, cosines = self.latitude_sines[clusters], self.latitude_cosines[clusters]
        outward = np.cos(angles) * cosines - north * sines
        polar = np.cos(angles) * sines + north * cosines
        latitudes = np.arctan2(polar, np.hypot(outward, east))
        longitudes = self.longitudes[clusters] + np.arctan2(east, outward)
        return np.column_stack([latitudes, longitudes]) / _get_radians_per_unit(self.sphere)


type Frames = FlatFrames | TangentFrames


def create_frames(positions: Positions, sphere: Sphere | None) -> Frames:
    columns = positions.columns
    if sphere is None:
        centre_offsets = np.column_stack([column.centre_offsets for column in columns])
        minima = [column.minima for column in columns]
        return FlatFrames(minima, centre_offsets, positions.periodic_axes)
    has_centre = positions.weights != 0
    latitudes, longitudes = (
        np.where(has_centre, column.centres, column.minima) * _get_radians_per_unit(sphere)
        for column in columns
    )
    centre_offsets = np.where(has_centre[:, None], np.zeros(2), np.nan)
    return TangentFrames(
        latitudes, longitudes, np.sin(latitudes), np.cos(latitudes), centre_offsets, sphere
    )


def _get_radians_per_unit(sphere: Sphere) -> float:
    return 2 * np.pi / sphere.angle_unit.full_turn
