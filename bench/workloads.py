"""Real and generated workloads: points with their DBSCAN parameters.

A generated workload's name encodes its parameters: `blobs-3d-1M-k20-m10` is a million 3-D points
from `generate_blobs`, with min_samples 10 and an eps at which the median point has 20 neighbours.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.generators import GENERATORS, Points, estimate_eps

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
EARTH_RADIUS_METRES = 6_371_008.8
# Density is independent of the row count, so larger workloads calibrate eps at this size.
_CALIBRATION_ROWS = 200_000


class Workload(NamedTuple):
    points: Points
    eps: float
    min_samples: int
    metric: str = "euclidean"


def _read_laz(*file_names: str) -> Points:
    import laspy

    return np.concatenate([laspy.read(DATA_DIRECTORY / "clouds" / name).xyz for name in file_names])


def _read_ply(file_name: str) -> Points:
    from plyfile import PlyData

    vertices = PlyData.read(DATA_DIRECTORY / "clouds" / file_name)["vertex"]
    return np.column_stack([vertices[axis] for axis in "xyz"])


def _read_pcd(file_name: str) -> Points:
    from pypcd4 import PointCloud

    cloud = PointCloud.from_path(DATA_DIRECTORY / "clouds" / file_name)
    points: Points = cloud.numpy(("x", "y", "z"))
    return points[np.isfinite(points).all(axis=1)]


def _read_csv(relative_path: str, column_count: int, header_rows: int = 1) -> Points:
    path = DATA_DIRECTORY / relative_path
    return np.loadtxt(path, delimiter=",", skiprows=header_rows, usecols=range(column_count))


def _read_digits() -> Points:
    points: Points = np.load(DATA_DIRECTORY / "tables/digits.npz")["X"]
    return points


def _standardise_columns(points: Points) -> Points:
    standardised: Points = (points - points.mean(axis=0)) / points.std(axis=0)
    return standardised


REAL_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "town": lambda: Workload(_read_laz(*(f"town_{i}.laz" for i in range(1, 7))), 1.0005, 10),
    "geyser": lambda: Workload(_read_laz("geyser.copc.laz"), 0.1005, 10),
    "autzen": lambda: Workload(_read_laz("autzen.laz"), 5.005, 8),
    "frame": lambda: Workload(_read_ply("frame.ply"), 0.3, 10),
    "office": lambda: Workload(_read_pcd("office.pcd"), 0.03, 20),
    "room": lambda: Workload(_read_pcd("room.pcd"), 0.1, 10),
    "cities": lambda: Workload(_read_csv("geo/cities.csv", 2), 0.100005, 10),
    "cities-sphere": lambda: Workload(
        np.radians(_read_csv("geo/cities.csv", 2)), 10_000 / EARTH_RADIUS_METRES, 10, "haversine"
    ),
    "harbour": lambda: Workload(_read_csv("geo/harbour.csv.gz", 2), 0.001005, 20),
    "shuttle": lambda: Workload(
        _standardise_columns(_read_csv("tables/shuttle.csv.gz", 9)), 0.1, 10
    ),
    "letter": lambda: Workload(_read_csv("tables/letter.csv", 16, header_rows=0), 3.1, 10),
    "digits": lambda: Workload(_read_digits(), 5.45, 5),
    "digits-cosine": lambda: Workload(_read_digits(), 0.1, 5, "cosine"),
}

SIZE_SERIES = [f"blobs-3d-{size}-k20-m10" for size in ("500", "10k", "100k", "1M", "10M")]
EPS_SERIES = [f"surfaces-3d-100k-k{k}-m10" for k in (10, 100, 1000, 10000)]

# Uniform points percolate at about 3 neighbours in 3-D and 5 in 2-D.
GENERATED_WORKLOADS = [
    *SIZE_SERIES,
    *EPS_SERIES,
    "uniform-3d-300k-k3-m2",
    "halos-3d-300k-k20-m5",
    "duplicates-3d-200k-k50-m20",
    "blobs-3d-100k-k1000-m1000",
    "blobs-2d-500-k20-m10",
    "blobs-2d-200k-k200-m100",
    "uniform-2d-500k-k5-m2",
    "tracks-2d-300k-k20-m10",
    "halos-2d-200k-k20-m5",
    "uniform-2d-100k-k100-m5",
    "blobs-2d-1M-k2000-m10",
    "uniform-5d-100k-k5-m5",
    "duplicates-5d-100k-k50-m20",
    "blobs-8d-100k-k20-m10",
    "blobs-16d-50k-k20-m10",
    "uniform-16d-30k-k5-m5",
    "blobs-64d-30k-k20-m10",
    "uniform-64d-20k-k5-m5",
    "embeddings-128d-30k-k10-m5",
    "duplicates-128d-20k-k50-m20",
    "embeddings-768d-10k-k10-m5",
]

LARGE_WORKLOADS = [
    "uniform-3d-10M-k3-m2",
    "halos-3d-3M-k20-m2",
    "surfaces-3d-3M-k50-m10",
    "tracks-3d-1M-k20-m10",
    "blobs-2d-10M-k20-m10",
    "tracks-2d-3M-k1000-m1000",
    "duplicates-2d-1M-k50-m20",
    "duplicates-2d-1M-k500-m5000",
    *(
        f"{generator_name}-{column_count}d-{size}-k20-m10"
        for column_count, size in [
            (5, "1M"),
            (8, "300k"),
            (16, "100k"),
            (64, "100k"),
            (128, "50k"),
            (768, "30k"),
        ]
        for generator_name in (
            "embeddings" if column_count > 32 else "blobs",
            "uniform",
            "duplicates",
        )
    ),
]

GENERATED_NAME_PATTERN = re.compile(rf"({'|'.join(GENERATORS)})-(\d+)d-(\d+)([kM]?)-k(\d+)-m(\d+)")


def load_workload(name: str, seed: int = 0) -> Workload:
    """Load or generate the workload `name`. Real ones need `DATA_DIRECTORY` and ignore `seed`."""
    if name in REAL_WORKLOADS:
        workload = REAL_WORKLOADS[name]()
        return workload._replace(points=np.ascontiguousarray(workload.points))
    match = GENERATED_NAME_PATTERN.fullmatch(name)
    if match is None:
        raise ValueError(
            f"unknown workload {name!r}: expected one of {', '.join(REAL_WORKLOADS)}, or a name "
            f"such as blobs-3d-1M-k20-m10 that starts with one of {', '.join(GENERATORS)}"
        )
    generator_name, column_count, size, size_suffix, neighbour_count, min_samples = match.groups()
    row_count = int(size) * {"": 1, "k": 10**3, "M": 10**6}[size_suffix]
    points = sample = generate_points(generator_name, row_count, int(column_count), seed)
    if row_count > _CALIBRATION_ROWS:
        sample = generate_points(generator_name, _CALIBRATION_ROWS, int(column_count), seed)
    return Workload(points, estimate_eps(sample, int(neighbour_count)), int(min_samples))


def load_file(
    path: Path, eps: float, min_samples: int, metric: str, columns: str | None
) -> Workload:
    """Load the points that `dbscan-gpu cluster` selects from the file at `path`."""
    from dbscan_gpu.files import points, registry

    selection = points.Selection(columns, metric=metric)
    extracted = points.extract_points(registry.read_cloud(path), selection)
    return Workload(np.ascontiguousarray(extracted.X), eps, min_samples, metric)


def generate_points(
    generator_name: str, row_count: int, column_count: int, seed: int = 0
) -> Points:
    """Generate points in the typical dtype: float64 up to 32 columns, float32 above."""
    rng = np.random.default_rng(seed)
    # Round to float32, so that float32-only competitors get identical points.
    points = GENERATORS[generator_name](rng, row_count, column_count).astype(np.float32)
    return points if column_count > 32 else points.astype(np.float64)
