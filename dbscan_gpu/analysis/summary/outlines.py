"""Hulls as Shapely geometries for a map, cut at periodic boundaries and at the antimeridian."""

from collections.abc import Mapping

import numpy as np
import shapely

from dbscan_gpu.analysis.summary.boxes import compute_boxes
from dbscan_gpu.analysis.summary.frames import (
    RELATIVE_OFFSET_ERROR,
    FlatFrames,
    Frames,
    TangentFrames,
)
from dbscan_gpu.analysis.summary.hulls import Footprints
from dbscan_gpu.analysis.summary.periodic import PeriodicAxis
from dbscan_gpu.analysis.summary.segments import Segments
from dbscan_gpu_kernels.contract import Array

# A map joins vertices by straight lines in degrees, so an edge that spans more is subdivided.
MAX_EDGE_DEGREES = 0.5
# Nearer to the antipode of its centre, the projection gives a cluster no usable outline.
MAX_PROJECTED_RADIANS = 2.2
LONGITUDE_AXIS = PeriodicAxis(360.0, -180.0, is_closed=True)


def build_outlines(footprints: Footprints, frames: Frames) -> Array:
    """A polygon for each cluster, or a line or point if it has no area.

    On the sphere, x is the longitude from -180 to 180 and y the latitude, in degrees.
    """
    if len(footprints.clusters) == 0:
        return np.empty(0, object)
    footprints = _collapse_collinear_hulls(footprints, frames)
    if isinstance(frames, TangentFrames):
        outlines, axes = _build_spherical_outlines(footprints, frames), {0: LONGITUDE_AXIS}
    else:
        axes = {index: axis for index, axis in frames.periodic_axes.items() if index < 2}
        outlines = _build_flat_outlines(footprints, frames, axes)
    # Rounding can make the boundary of a very thin hull cross itself.
    is_invalid = ~shapely.is_valid(outlines)
    outlines[is_invalid] = shapely.make_valid(outlines[is_invalid], method="structure")
    for index, axis in axes.items():
        _cut_at_boundary(outlines, index, axis)
    return shapely.orient_polygons(outlines)


def _collapse_collinear_hulls(footprints: Footprints, frames: Frames) -> Footprints:
    """Keep only the two end vertices of each hull whose width is a rounding error.

    Such a polygon would lose parts when it is cut, and has no definite winding around a pole.
    """
    segments = Segments.from_keys(footprints.clusters)
    boxes = compute_boxes(segments, footprints.offsets)
    magnitudes = abs(footprints.coordinates.astype(np.float64)).max(axis=1)
    errors = RELATIVE_OFFSET_ERROR * np.maximum.reduceat(magnitudes, segments.starts)
    is_kept = segments.broadcast_to_rows(boxes.widths > frames.max_error + errors)
    directions = segments.broadcast_to_rows(np.c_[np.cos(boxes.yaws), np.sin(boxes.yaws)])
    projections = np.einsum("ij,ij->i", footprints.offsets, directions)
    for sign in (1, -1):
        is_kept[segments.find_first_minima(sign * projections)] = True
    return Footprints(*(field[is_kept] for field in footprints))


def _build_flat_outlines(
    footprints: Footprints, frames: FlatFrames, axes: Mapping[int, PeriodicAxis]
) -> Array:
    vertices = footprints.coordinates.astype(np.float64)
    for index, axis in axes.items():
        values = axis.wrap_values(footprints.coordinates[:, index])
        is_wrapped = values < frames.minima[index][footprints.clusters]
        vertices[:, index] = values + axis.period * is_wrapped
    segments = Segments.from_keys(footprints.clusters)
    return _create_geometries(segments, vertices, np.minimum(segments.sizes - 1, 2))


def _build_spherical_outlines(footprints: Footprints, frames: TangentFrames) -> Array:
    dimensions = np.minimum(Segments.from_keys(footprints.clusters).sizes - 1, 2)
    clusters, vertices = _subdivide_edges(footprints, frames)
    segments, longitudes = Segments.from_keys(clusters), vertices[:, 0]

    # Whole turns are added where the boundary crosses the antimeridian, so that it is continuous.
    crossings = np.rint((longitudes - longitudes[segments.compute_next_indices()]) / 360)
    turns = crossings.cumsum() - crossings
    longitudes += 360 * (turns - segments.broadcast_to_rows(turns[segments.starts]))
    outlines = _create_geometries(segments, vertices, dimensions)

    # An anticlockwise boundary runs eastwards around the north pole, and westwards in the south.
    windings = np.add.reduceat(crossings, segments.starts) * (dimensions == 2)
    for index in np.flatnonzero(windings).tolist():
        ring = vertices[segments.starts[index] : segments.last_indices[index] + 1]
        (longitude, latitude), winding = ring[0], windings[index]
        end, pole = longitude + 360 * winding, 90 * winding
        outlines[index] = shapely.Polygon([*ring, (end, latitude), (end, pole), (longitude, pole)])

    # A boundary around both poles is clockwise on the map. Such a cluster spans the globe.
    starts = Segments.from_keys(footprints.clusters).starts
    radii = np.maximum.reduceat(np.hypot(*footprints.offsets.T), starts) / frames.sphere.radius
    is_clockwise = (dimensions == 2) & ~shapely.is_ccw(shapely.get_exterior_ring(outlines))
    has_both_poles = is_clockwise & (windings == 0) & (radii > np.pi / 2)
    outlines[has_both_poles | (radii > MAX_PROJECTED_RADIANS)] = shapely.box(-180, -90, 180, 90)
    return outlines


def _subdivide_edges(footprints: Footprints, frames: TangentFrames) -> tuple[Array, Array]:
    """The clusters and the (longitude, latitude) of the vertices, with more on long edges."""
    degrees_per_unit = 360 / frames.sphere.angle_unit.full_turn
    vertices = footprints.coordinates[:, ::-1].astype(np.float64) * degrees_per_unit
    segments = Segments.from_keys(footprints.clusters)
    next_indices = segments.compute_next_indices()
    spans = abs((vertices[next_indices] - vertices + 180) % 360 - 180)
    counts = np.maximum(np.ceil(spans.max(axis=1) / MAX_EDGE_DEGREES), 1).astype(np.intp)
    counts[segments.last_indices[segments.sizes == 2]] = 1  # a line has no closing edge

    sources = np.repeat(np.arange(len(counts)), counts)
    fractions = (np.arange(len(sources)) - (counts.cumsum() - counts)[sources]) / counts[sources]
    clusters, vertices, is_new = footprints.clusters[sources], vertices[sources], fractions > 0
    starts, ends = (footprints.offsets[rows] for rows in (sources, next_indices[sources]))
    offsets = (starts + fractions[:, None] * (ends - starts))[is_new]
    new_vertices = frames.compute_coordinates(offsets, clusters[is_new])
    vertices[is_new] = new_vertices[:, ::-1] * degrees_per_unit
    vertices[:, 0] = LONGITUDE_AXIS.wrap_values(vertices[:, 0])
    return clusters, vertices


def _create_geometries(segments: Segments, vertices: Array, dimensions: Array) -> Array:
    """For each segment, the point, line or polygon of its dimension."""
    geometries: Array = shapely.points(vertices[segments.starts])
    indices = segments.broadcast_to_rows(np.arange(len(dimensions)))
    for dimension, create in ((1, shapely.linestrings), (2, shapely.linearrings)):
        is_selected = segments.broadcast_to_rows(dimensions == dimension)
        if is_selected.any():
            create(vertices[is_selected], indices=indices[is_selected], out=geometries)
    geometries[dimensions == 2] = shapely.polygons(geometries[dimensions == 2])
    return geometries


def _cut_at_boundary(outlines: Array, axis_index: int, axis: PeriodicAxis) -> None:
    """Move the parts of `outlines` that are beyond either end of `axis` into its range."""
    bounds = shapely.bounds(outlines)
    is_cut = axis.find_outside(bounds[:, [axis_index, axis_index + 2]]).any(axis=1)
    if not is_cut.any():
        return
    originals = outlines[is_cut]
    minima, maxima = bounds[is_cut, :2] - axis.period, bounds[is_cut, 2:] + axis.period
    minima[:, axis_index], maxima[:, axis_index] = axis.start, axis.start + axis.period
    windows, pieces = shapely.box(*minima.T, *maxima.T), []
    for shift in (-axis.period, 0, axis.period):
        translate = (shift * np.eye(2)[axis_index]).__add__
        shifted = shapely.make_valid(shapely.transform(originals, translate), method="structure")
        piece = shapely.intersection(shifted, windows)
        # A piece that only touches the window would turn a polygon into a collection.
        is_contact = shapely.get_dimensions(piece) < shapely.get_dimensions(shifted)
        pieces.append(np.where(is_contact, None, piece))
    outlines[is_cut] = shapely.union_all(pieces, axis=0)
