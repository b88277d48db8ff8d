from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.files.samples import LABELS, POINTS, write_file

h5py = pytest.importorskip("h5py")


def build_table(*extra_fields):
    table = np.zeros(5, [("frame", "u4"), ("x", ">f4"), ("y", "f8"), ("z", "f4"), *extra_fields])
    table["x"], table["y"], table["z"] = POINTS.T
    return table


def write_datasets(name, datasets):
    with h5py.File(name, "w") as file:
        for key, value in datasets.items():
            file[key] = value


def read_dataset(name, key):
    with h5py.File(name) as file:
        return file[key][()]


def test_a_table_gains_a_member_and_the_file_keeps_the_rest(cli):
    kinds = h5py.enum_dtype({"a": 0, "b": 1}, "i1")
    table = build_table(("name", h5py.string_dtype()), ("kind", kinds), ("pair", "f4", 2))
    table["name"] = ["é", "b", "", "d", "e"]
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        options = {"chunks": (2,), "maxshape": (None,), "compression": "gzip", "shuffle": True}
        dataset = file.create_dataset("run/locs", data=table, **options)
        dataset.attrs.update(unit="nm", sizes=[1, 2], nothing=h5py.Empty("f4"), words=["a", "b"])
        file.attrs["author"], file["notes"], file["alias"] = "me", "kept", h5py.SoftLink("run/locs")
    for arguments in ("a.h5 -o b.h5", "b.h5 -o b.h5 --overwrite"):
        cli.run_cluster(arguments)
        with h5py.File("b.h5") as file:
            dataset = file["alias"]
            assert dataset.dtype.names == (*table.dtype.names, "ClusterID")
            assert dataset["ClusterID"].tolist() == LABELS
            assert [name.decode() for name in dataset["name"]] == table["name"].tolist()
            assert np.array_equal(dataset["x"], table["x"])
            assert dataset.dtype["x"] == ">f4"
            assert h5py.check_enum_dtype(dataset.dtype["kind"]) == {"a": 0, "b": 1}
            assert {name: getattr(dataset, name) for name in options} == options
            assert (dataset.attrs["unit"], dataset.attrs["words"].tolist()) == ("nm", ["a", "b"])
            assert (file.attrs["author"], file["notes"][()]) == ("me", b"kept")
    cli.run_cluster("a.h5 -o b.parquet")
    assert pq.read_table("b.parquet")["name"].to_pylist() == table["name"].tolist()


def test_full_length_strings_and_bit_fields_keep_their_bytes(cli):
    text_type = h5py.h5t.C_S1.copy()  # Null-terminated, yet PyTables fills it.
    text_type.set_size(5)
    record_type = h5py.h5t.create(h5py.h5t.COMPOUND, 22)
    record_type.insert(b"x", 0, h5py.h5t.IEEE_F64LE)
    record_type.insert(b"y", 8, h5py.h5t.IEEE_F64LE)
    record_type.insert(b"name", 16, text_type)
    record_type.insert(b"flag", 21, h5py.h5t.STD_B8LE)
    with h5py.File("a.h5", "w") as file:
        table = file.create_dataset("table", (2,), h5py.Datatype(record_type))
        records = np.array([(0, 0, b"abcde", 1), (0, 0, b"a\0old", 0)], table.dtype)
        table.id.write(h5py.h5s.ALL, h5py.h5s.ALL, records, record_type)
        attribute = h5py.h5a.create(table.id, b"CLASS", text_type, h5py.h5s.create(h5py.h5s.SCALAR))
        attribute.write(np.array(b"TABLE"), text_type)
        table.attrs.update({f"FIELD_{index}_FILL": 0 for index in range(4)})
    cli.run_cluster("a.h5 -o b.h5")
    with h5py.File("b.h5") as file:
        assert (file["table"][0, "name"], file["table"].attrs["CLASS"]) == (b"abcde", b"TABLE")
        assert file["table"].attrs["FIELD_4_NAME"] == b"ClusterID"
    cli.run_cluster("b.h5 -o c.csv --overwrite")
    assert Path("c.csv").read_text().split()[1:] == ["0,0,abcde,1,0", "0,0,a,0,0"]


@pytest.mark.parametrize("is_reference", [False, True])
def test_a_table_that_is_referred_to_gets_its_labels_beside_it(cli, is_reference):
    with h5py.File("a.h5", "w") as file:
        file["locs"] = build_table()
        file["other"] = file["locs"].ref if is_reference else file["locs"]
    cli.run_cluster("a.h5 --dataset locs -o b.h5")
    with h5py.File("b.h5") as file:
        assert file["ClusterID"][()].tolist() == LABELS
        assert (file[file["other"][()]] if is_reference else file["other"]) == file["locs"]


def test_an_array_takes_its_siblings_as_fields(cli):
    datasets = {"Coordinates": POINTS, "Velocities": POINTS * 9, "Masses": [1, 1, 2, 1, 1]}
    write_datasets("a.hdf5", {f"PartType1/{name}": value for name, value in datasets.items()})
    message = cli.run_failing_command("a.hdf5")
    assert "--dataset: /PartType1/Coordinates, /PartType1/Velocities" in message
    arguments = "--dataset PartType1/Coordinates"
    assert cli.compute_labels("a.hdf5 --weight Masses", arguments) == [0, 0, 1, 2, 2]
    cli.run_cluster("a.hdf5 -o b.hdf5 --split parts", arguments)
    assert read_dataset("b.hdf5", "PartType1/ClusterID").tolist() == LABELS
    assert np.array_equal(read_dataset("b.hdf5", "PartType1/Velocities"), POINTS * 9)
    assert np.array_equal(
        read_dataset("parts/cluster_1.hdf5", "PartType1/Velocities"), POINTS[3:] * 9
    )
    assert "--overwrite" in cli.run_failing_command("b.hdf5 -o c.hdf5", arguments)
    cli.run_cluster("b.hdf5 -o c.hdf5 --overwrite --drop-noise", arguments)
    assert read_dataset("c.hdf5", "PartType1/ClusterID").tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "datasets",
    [
        {"x": POINTS[:, 0], "y": POINTS[:, 1], "z": POINTS[:, 2], "pose": np.zeros(7)},
        {"scan/X": POINTS[:, :1], "scan/Y": POINTS[:, 1:2], "scan/Z": POINTS[:, 2:]},
        {"X": POINTS.astype(">f4"), "y": np.arange(5) * 100},
        {
            "df/block0_values": np.c_[np.arange(5) * 9, POINTS],
            "df/block0_items": np.bytes_([*"ixyz"]),
        },
    ],
    ids=["columns", "column vectors", "features and target", "pandas"],
)
def test_common_layouts_need_no_option(cli, datasets):
    write_datasets("a.h5", datasets)
    assert cli.compute_labels("a.h5") == LABELS
    cli.run_cluster("a.h5 -o b.h5")
    assert cli.compute_labels("b.h5") == LABELS


def test_several_files_share_a_cluster_file(cli):
    for name in ("a.h5", "b.h5"):
        write_datasets(name, {"locs": build_table()})
    cli.run_cluster("a.h5 b.h5 --split parts")
    assert read_dataset("parts/cluster_1.h5", "locs")["x"].tolist() == [20, 20]


def test_bad_files_are_rejected(cli):
    write_datasets("a.h5", {"x": POINTS[:, 0], "y": POINTS[:, 1], "z": POINTS[:4, 2]})
    assert "'z'" in cli.run_failing_command("a.h5")
    write_datasets("a.h5", {"points": POINTS, "ClusterID": "a note"})
    assert "is other data" in cli.run_failing_command("a.h5 -o b.h5 --overwrite")
    write_file("a.h5", Path("a.h5").read_bytes()[:-50])
    assert "truncated" in cli.run_failing_command("a.h5")


@pytest.mark.parametrize("kind", ["link", "soft link", "storage", "virtual"])
def test_data_in_another_file_is_never_read(cli, kind):
    write_datasets("other.h5", {"points": POINTS})
    POINTS.tofile("other.raw")
    with h5py.File("a.h5", "w") as file:
        if kind == "storage":
            file.create_dataset("points", (5, 3), "f8", external="other.raw")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((5, 3), "f8")
            layout[:] = h5py.VirtualSource("other.h5", "points", (5, 3))
            file.create_virtual_dataset("points", layout)
        else:
            file["link"] = h5py.ExternalLink("other.h5", "/")
            is_soft = kind == "soft link"
            file["points"] = (
                h5py.SoftLink("link/points") if is_soft else h5py.ExternalLink("other.h5", "points")
            )
    assert np.array_equal(read_dataset("a.h5", "points"), POINTS)
    for arguments in ("a.h5", "a.h5 --dataset points", "a.h5 --dataset link/points"):
        assert "is in another file" in cli.run_failing_command(arguments)
    with h5py.File("a.h5", "r+") as file:
        file["own"] = POINTS
    cli.run_cluster("a.h5 --dataset own -o b.csv")
    assert Path("b.csv").read_text().startswith("x,y,z,ClusterID\n")


def test_a_public_localisation_table(cli, shared_data):
    path = shared_data / "samples" / "picasso_locs.hdf5"
    assert cli.run_cluster(path, "--eps 0.1 -o b.hdf5")["points"] == 2399
    expected, actual = read_dataset(path, "locs"), read_dataset("b.hdf5", "locs")
    assert np.array_equal(actual[list(expected.dtype.names)], expected)


@pytest.mark.parametrize("is_matrix", [False, True])
def test_fill_values_are_missing_and_packed_values_are_scaled(cli, is_matrix):
    stored = np.array([[0, 0], [50, 0], [-9999, -9999], [-9999, -9999]], np.float32)
    with h5py.File("a.h5", "w") as file:
        columns = {"x": stored[:, 0].astype(np.int16), "y": stored[:, 1].astype(np.int16)}
        for name, values in ({"points": stored} if is_matrix else columns).items():
            file[name] = values
            file[name].attrs.update(_FillValue=[-9999], scale_factor=0.01, add_offset=2)
    cli.run_cluster("a.h5 -o b.h5 --drop-noise")
    cli.run_cluster("b.h5 -o b.csv --overwrite")
    assert Path("b.csv").read_text().split()[1:] == ["2,2,0", "2.5,2,0", ",,-2", ",,-2"]


def test_a_transposed_array_is_rejected(cli):
    with h5py.File("a.h5", "w") as file:
        file["points"] = np.zeros((3, 500))
    assert "3 rows of 500 values; transpose" in cli.run_failing_command("a.h5")
