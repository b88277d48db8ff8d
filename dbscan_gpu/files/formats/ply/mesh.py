"""Select the faces or edges of a mesh whose vertices are all in a subset."""

from collections.abc import Sequence

import numpy as np

from dbscan_gpu.files.cloud import Array


class FaceIndex:
    """Faces grouped by first vertex, so that a selection's cost is linear in its own faces."""

    def __init__(self, faces: Array, references: Sequence[str], vertex_count: int) -> None:
        self.faces, self.references = faces, references
        # For each property: its vertex indices end to end, and where those of each face start.
        self.columns = [_flatten_lists(faces[name]) for name in references]
        for vertices, _ in self.columns:
            for vertex in vertices[(vertices < 0) | (vertices >= vertex_count)][:1]:
                raise ValueError(f"a face or edge refers to vertex {vertex}, which does not exist")
        vertices, offsets = self.columns[0]
        non_empty = np.flatnonzero(np.diff(offsets))
        first_vertices = vertices[offsets[non_empty]]
        self.face_order = non_empty[np.argsort(first_vertices, kind="stable")]
        self.vertex_offsets = np.r_[0, np.bincount(first_vertices, minlength=vertex_count).cumsum()]

    def select_faces(self, rows: Array) -> tuple[Array, Array]:
        """The indices and the renumbered data of the faces within the ascending vertex `rows`."""
        indices = np.sort(self.face_order[_gather_ranges(self.vertex_offsets, rows)[0]])
        for vertices, offsets in self.columns:
            positions, lengths = _gather_ranges(offsets, indices)
            face_vertices = vertices[positions]
            is_outside = (
                rows.take(np.searchsorted(rows, face_vertices), mode="clip") != face_vertices
            )
            indices = np.delete(indices, np.repeat(np.arange(len(indices)), lengths)[is_outside])
        selected = self.faces[indices]
        for name, (vertices, offsets) in zip(self.references, self.columns, strict=True):
            positions, lengths = _gather_ranges(offsets, indices)
            face_vertices = np.searchsorted(rows, vertices[positions])
            if selected.dtype[name].hasobject:
                face_vertices = np.fromiter(np.split(face_vertices, lengths.cumsum())[:-1], object)
            selected[name] = face_vertices.reshape(selected[name].shape)
        return indices, selected


def _flatten_lists(values: Array) -> tuple[Array, Array]:
    if not values.dtype.hasobject:
        return values.astype(np.int64).ravel(), np.arange(len(values) + 1) * values[:1].size
    offsets = np.r_[0, np.fromiter(map(len, values), np.int64).cumsum()]
    return np.concatenate(list(values)).astype(np.int64), offsets


def _gather_ranges(offsets: Array, indices: Array) -> tuple[Array, Array]:
    """The ranges from `offsets[k]` to `offsets[k + 1]` for k in `indices`, and their lengths."""
    starts, lengths = offsets[indices], offsets[indices + 1] - offsets[indices]
    shifts = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    return np.arange(len(shifts)) + shifts, lengths
