"""`read_points` and `write_labels`, and the options that they share with the command."""

from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dbscan_gpu import dbscan, read_points, write_labels
from dbscan_gpu.errors import FileError, ParameterError
from tests.files.samples import CSV, LABELS, POINTS, build_pcd_header, make_las, write_file


@pytest.mark.parametrize("suffix", ["las", "ply", "csv", "parquet", "geojson", "npy"])
def test_python_writes_what_the_command_writes(cli, suffix):
    las = make_las(epsg=32631)
    las.intensity = np.arange(5)
    las.write("a.las")
    cli.run_cluster(f"a.las --where 'intensity != 1' -o expected.{suffix}")
    cloud = read_points("a.las", where="intensity != 1")
    assert (cloud.crs.to_epsg(), cloud.columns, cloud.metric) == (
        32631,
        ["x", "y", "z"],
        "euclidean",
    )
    assert cloud["intensity"].tolist() == cloud.row_indices.tolist() == [0, 2, 3, 4]
    labels = dbscan(cloud.points, 1, min_samples=2)[1]
    with pytest.warns(UserWarning, match="CRS") if suffix == "csv" else nullcontext():
        write_labels(cloud, labels, f"actual.{suffix}")
    assert Path(f"actual.{suffix}").read_bytes() == Path(f"expected.{suffix}").read_bytes()


def test_fields_keep_their_types(cli):
    times = np.array(["2024-01-01T00:00:00.5", "NaT"], "datetime64[ms]")
    columns = {"lat": [1, 2], "lon": [3, 4], "time": times, "name": ["a", None], "count": [None, 5]}
    pq.write_table(pa.table(columns), "a.parquet")
    cloud = read_points("a.parquet", lat="lat", lon="lon")
    assert (cloud.points.tolist(), cloud.metric, cloud.crs) == ([[1, 3], [2, 4]], "latlon", None)
    np.testing.assert_array_equal(cloud["time"], times, strict=True)
    assert (cloud["name"].tolist(), cloud["count"].tolist()) == (["a", None], [None, 5])
    assert ("time" in cloud, "depth" in cloud) == (True, False)


def test_changing_the_points_does_not_change_the_copy(cli):
    np.save("a.npy", POINTS)
    cloud = read_points("a.npy")
    cloud.points -= 100
    write_labels(cloud, LABELS, "b.csv")
    assert np.array_equal(read_points("b.csv").points, POINTS)


def test_nothing_is_written_after_an_error(cli):
    write_file("a.csv", CSV)
    cloud = read_points("a.csv", columns=["x", "y"])
    for labels in ([0] * 4, [0.5] * 5, [2**31] * 5, [-3] * 5):
        with pytest.raises(ParameterError, match="labels"):
            write_labels(cloud, labels, "b.csv")
    with pytest.raises(FileError, match="pass overwrite=True"):
        write_labels(cloud, LABELS, "a.csv")
    write_file("a.csv", CSV + "1,2,3\n")
    with pytest.raises(FileError, match="changed"):
        write_labels(cloud, LABELS, "a.csv", overwrite=True)
    assert [path.read_text() for path in Path().iterdir()] == [CSV + "1,2,3\n"]


@pytest.mark.parametrize("suffix", ["las", "ply", "pcd", "csv", "parquet", "gpkg", "geojson"])
def test_another_label_field_leaves_earlier_labels(cli, suffix):
    make_las().write("a.las")
    write_file("a.pcd", build_pcd_header() + CSV.partition("\n")[2].replace(",", " ").encode())
    cli.run_cluster("a.pcd" if suffix == "pcd" else "a.las", f"-o b.{suffix}")
    arguments = f"-o c.{suffix} --label-field scalar_object"
    cli.run_cluster(f"b.{suffix} --eps 2", arguments)
    cli.run_cluster(f"c.{suffix} --eps 50 --overwrite", arguments)
    cloud = read_points(f"c.{suffix}")
    assert (cloud["ClusterID"].tolist(), cloud["scalar_object"].tolist()) == (LABELS, [0] * 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.csv --label-field z", "--label-field must be"),
        ("a.csv --label-field 'a b'", "--label-field must be"),
        ("a.csv --label-field height", "which is not labels"),
        ("a.csv --label-field east --columns east,y", "which is not labels"),
        ("a.las --label-field intensity", "standard field"),
    ],
)
def test_labels_never_replace_other_data(cli, arguments, message):
    write_file("a.csv", "x,y,z,height,east\n0,0,0,1.5,3\n")
    make_las().write("a.las")
    assert message in cli.run_failing_command(arguments, "-o . --overwrite")


def test_input_format_replaces_the_suffix(cli):
    write_file("a.dat", CSV)
    assert "--input-format" in cli.run_failing_command("a.dat")
    assert "--input-format must be one of" in cli.run_failing_command("a.dat --input-format dat")
    assert cli.run_cluster("a.dat --input-format CSV -o out/")["written"] == ["out/a.dat.csv"]
    make_las().write("a.las")
    Path("a.las").rename("a.txt")
    assert cli.compute_labels("a.txt --input-format .las") == LABELS
    assert "lose its data" in cli.run_failing_command(
        "a.txt --input-format las -o a.txt --overwrite"
    )


def test_version(cli):
    assert cli.run_command("--version").stdout == f"dbscan-gpu {version('dbscan-gpu')}\n"
