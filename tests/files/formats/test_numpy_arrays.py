from pathlib import Path

import numpy as np
import pytest

from dbscan_gpu import read_points
from tests.files.samples import LABELS, POINTS


@pytest.mark.parametrize(
    "array",
    [
        POINTS,
        np.asfortranarray(POINTS.astype(">f4")),
        (POINTS + 0.5).astype("u1"),
        np.c_[np.zeros((5, 3)), POINTS],
        POINTS.sum(axis=1),
        np.rec.fromarrays([np.arange(5) * 9, *POINTS.T], names="id,X,Y,Z"),
    ],
)
def test_array_of_any_layout_is_clustered(cli, array):
    np.save("in.npy", array)
    assert cli.compute_labels("in.npy") == LABELS


def test_archive_defaults_to_its_only_matrix(cli):
    np.savez_compressed("in.npz", X=POINTS, w=[1, 1, 2, 1, 1], version=3)
    assert cli.compute_labels("in.npz") == LABELS
    assert cli.compute_labels("in.npz --weight w") == [0, 0, 1, 2, 2]
    np.savez("two.npz", a=POINTS * 9, b=POINTS)
    assert "1 a, 2 b" in cli.run_failing_command("two.npz")
    assert cli.compute_labels("two.npz --columns b") == LABELS


def test_kitti_scan_has_three_coordinates_and_an_intensity(cli):
    np.c_[POINTS, np.arange(5) * 9].astype("<f4").tofile("scan.bin")
    cli.run_cluster("scan.bin -o out/")
    assert np.load("out/scan.npy").tolist() == LABELS
    np.full((4, 5), -1, "<f4").tofile("five.bin")
    assert "not a KITTI scan" in cli.run_failing_command("five.bin")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 2, 2)), "shape (2, 2, 2)"),
        (np.array([["a", "b"]]), "not numbers"),
        (np.zeros((2, 2), complex), "not numbers"),
        (np.array([[None]]), "pickled"),
    ],
)
def test_invalid_shape_or_dtype_is_rejected(cli, array, cause):
    np.save("in.npy", array)
    assert cause in cli.run_failing_command("in.npy")


def test_excessive_row_count_is_rejected(cli):
    with Path("in.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (9_000_000_000, 3)}
        np.lib.format.write_array_header_1_0(stream, header)
    assert "declares 9,000,000,000 points, but the file contains 0" in cli.run_failing_command(
        "in.npy"
    )


@pytest.mark.parametrize("suffix", ["npy", "csv", "parquet", "ply"])
def test_empty_array_gives_no_labels(cli, suffix):
    np.save("in.npy", np.empty((0, 3)))
    assert cli.run_cluster(f"in.npy -o out.{suffix} --standardize")["points"] == 0
    assert cli.compute_labels(f"out.{suffix}") == []


def test_archive_may_contain_arrays_that_are_not_fields(cli):
    np.savez("in.npz", points=POINTS, names=["a", "b", "c"])
    assert cli.compute_labels("in.npz") == LABELS
    np.savez("in.npz", points=POINTS, rotation=np.eye(3))
    assert "The columns are: 1 points" in cli.run_failing_command("in.npz")
    assert cli.compute_labels("in.npz --columns points") == LABELS
    np.savez("in.npz", x=[1, 2], y=[1, 2], z=[1])
    assert "'z' has length 1, not 2" in cli.run_failing_command("in.npz")


def test_appended_arrays_are_rejected(cli):
    with Path("in.npy").open("wb") as stream:
        np.save(stream, POINTS)
        np.save(stream, POINTS)
    assert "more data follows its array" in cli.run_failing_command("in.npy")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
def test_memory_order_and_byte_order_change_no_value(cli, order, dtype):
    np.save("a.npy", POINTS.astype(dtype, order=order))
    assert read_points("a.npy").points.tolist() == POINTS.tolist()
