"""Generated data with known clusters, for scoring `suggest_eps`. Noise has the label -1."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bench.generators import Points, normalise_rows

type LabelledSet = tuple[Points, NDArray[np.int64]]


def _draw_centres(rng: Generator, count: int, column_count: int) -> Points:
    """Well-spread centres, whose median distance to the nearest other one is 1."""
    candidates = rng.random((count * int(rng.choice([2, 4, 20])), column_count))
    distances = np.linalg.norm(candidates[:, None] - candidates, axis=2)
    chosen = [0]
    while len(chosen) < count:
        chosen.append(int(distances[chosen].min(axis=0).argmax()))
    nearest_distances = np.sort(distances[np.ix_(chosen, chosen)], axis=1)[:, 1]
    centres: Points = candidates[chosen] / np.median(nearest_distances)
    return centres


def _draw_labels(rng: Generator, count: int, row_count: int) -> NDArray[np.int64]:
    return rng.choice(count, row_count, p=rng.dirichlet(np.full(count, rng.choice([3, 30, 300]))))


def _add_noise(
    rng: Generator, points: Points, labels: NDArray[np.int64], ratio: float
) -> LabelledSet:
    shape = int(len(points) * ratio), points.shape[1]
    noise = rng.uniform(points.min(axis=0), points.max(axis=0), shape)
    return np.r_[points, noise], np.r_[labels, np.full(len(noise), -1)]


def generate_mixture(rng: Generator) -> LabelledSet:
    """Gaussians in 2-D or 3-D, from separate to overlapping."""
    count, column_count = int(rng.choice([2, 3, 5, 8, 15, 30])), int(rng.choice([2, 2, 3]))
    labels = _draw_labels(rng, count, min(count * int(rng.choice([50, 150, 400])), 5000))
    scales = rng.uniform(0.07, 0.24) * rng.lognormal(0, rng.choice([0, 0.3]), (count, column_count))
    offsets = rng.normal(size=(len(labels), column_count)) * scales[labels]
    return _draw_centres(rng, count, column_count)[labels] + offsets, labels


def generate_discs(rng: Generator) -> LabelledSet:
    """Uniform discs with narrow gaps, and sometimes noise."""
    count = int(rng.integers(2, 10))
    centres = _draw_centres(rng, count, 2) @ [1, 1j]
    radii = np.sort(np.abs(centres[:, None] - centres))[:, 1] * rng.uniform(0.33, 0.49, count)
    labels = _draw_labels(rng, count, count * int(rng.choice([60, 150, 400])))
    offsets = np.sqrt(rng.random(len(labels))) * np.exp(2j * np.pi * rng.random(len(labels)))
    values = centres[labels] + radii[labels] * offsets
    return _add_noise(rng, np.c_[values.real, values.imag], labels, rng.choice([0, 0, 0.05, 0.15]))


def generate_lattices(rng: Generator) -> LabelledSet:
    """Discs that nearly touch, filled from one jittered lattice."""
    count = int(rng.integers(2, 8))
    centres = _draw_centres(rng, count, 2) @ [1, 1j]
    radii = np.sort(np.abs(centres[:, None] - centres))[:, 1] * rng.uniform(0.43, 0.5, count)
    spacing, steps = rng.choice([0.04, 0.08]), np.arange(-150, 150)
    values = spacing * (steps[:, None] + 1j * steps).ravel()
    indices, labels = np.nonzero(np.abs(values[:, None] - centres) <= radii)
    points = np.c_[values.real, values.imag][indices]
    return rng.normal(points, spacing * rng.choice([0, 0.1, 0.25])), labels


def generate_curves(rng: Generator) -> LabelledSet:
    """Rings, spiral arms or waves, and sometimes noise."""
    count = int(rng.integers(2, 5))
    labels = _draw_labels(rng, count, count * int(rng.choice([200, 400, 1000])))
    steps = rng.random(len(labels))
    values = [
        (labels + 1) * np.exp(2j * np.pi * steps),
        count * (steps + 0.4) * np.exp(2j * np.pi * (steps + labels / count)),
        8 * steps + 1j * (1.3 * labels + np.sin(8 * steps)),
    ][rng.integers(3)]
    points = rng.normal(np.c_[values.real, values.imag], rng.uniform(0.02, 0.14))
    return _add_noise(rng, points, labels, rng.choice([0, 0, 0.05, 0.2]))


def generate_table(rng: Generator) -> LabelledSet:
    """Classes of 6 to 64 columns, each of a lower intrinsic dimension, with heavy tails."""
    count, column_count = int(rng.choice([2, 3, 6, 10])), int(rng.choice([6, 16, 64]))
    labels = _draw_labels(rng, count, count * int(rng.choice([60, 150, 400])))
    rank = int(rng.integers(3, min(column_count, 12)))
    bases = rng.normal(size=(count, rank, column_count)) * rng.lognormal(0, 0.2, (count, 1, 1))
    factors = rng.standard_t(rng.choice([6, 50]), (len(labels), rank))
    offsets = np.einsum("ij,ijk->ik", factors, bases[labels]) / np.sqrt(rank * column_count)
    spread = rng.uniform(0.4, 1.2) * (column_count / 64) ** 0.25
    return _draw_centres(rng, count, column_count)[labels] + offsets * spread, labels


def generate_hot_spots(rng: Generator) -> LabelledSet:
    """Small Gaussians, among 1.5 to 20 times as many uniform points."""
    count, ratio = int(rng.choice([1, 3, 6, 12, 25])), rng.choice([1.5, 4, 10, 20])
    labels = _draw_labels(
        rng, count, min(count * int(rng.choice([25, 60, 200])), int(9000 / ratio))
    )
    noise = rng.random((int(len(labels) * ratio), 2))
    peak_density = len(noise) * rng.choice([20, 60, 300])
    scale = np.sqrt(len(labels) / count / (2 * np.pi * peak_density))
    points = rng.normal(rng.uniform(0.1, 0.9, (count, 2))[labels], scale)
    return np.r_[points, noise], np.r_[labels, np.full(len(noise), -1)]


def generate_near_duplicates(rng: Generator) -> LabelledSet:
    """Unit vectors around some topics. Some of them have 4 to 11 exact or perturbed copies."""
    row_count, column_count = int(rng.choice([1000, 4000])), int(rng.choice([32, 128]))
    topics = rng.normal(size=(20, column_count)) * rng.choice([0, 0.5])
    originals = normalise_rows(rng.normal(topics[rng.integers(20, size=row_count)]))
    count = int(row_count * rng.choice([0.005, 0.02, 0.1]))
    labels = np.repeat(np.arange(count), rng.integers(5, 13, count))
    copies = rng.normal(originals[labels], rng.choice([0, 0.05, 0.3]) / np.sqrt(column_count))
    points = np.r_[normalise_rows(copies), originals[count:]]
    return points, np.r_[labels, np.full(row_count - count, -1)]


LABELLED_GENERATORS: dict[str, Callable[[Generator], LabelledSet]] = {
    "mixtures": generate_mixture,
    "discs": generate_discs,
    "lattices": generate_lattices,
    "curves": generate_curves,
    "tables": generate_table,
    "hot spots": generate_hot_spots,
    "near-duplicates": generate_near_duplicates,
}
