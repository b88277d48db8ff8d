from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from dbscan_gpu import read_points
from tests.files.samples import LABELS, POINTS, write_file

pye57 = pytest.importorskip("pye57")
libe57 = pye57.libe57

CARTESIAN = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), POINTS.T, strict=True))


def write_scans(name, *scans):
    """Each scan is its fields, and its pose as nested dictionaries."""
    with pye57.E57(name, "w") as e57:
        file = e57.image_file

        def build_node(value):
            if not isinstance(value, dict):
                return libe57.FloatNode(file, float(value))
            node = libe57.StructureNode(file)
            for key, child in value.items():
                node.set(key, build_node(child))
            return node

        for fields, pose in scans:
            prototype, arrays = libe57.StructureNode(file), {}
            for key, values in fields.items():
                is_float = np.asarray(values).dtype.kind == "f"
                prototype.set(
                    key, build_node(0) if is_float else libe57.IntegerNode(file, 0, 0, max(values))
                )
                arrays[key] = np.array(values, np.float64)
            scan = build_node({"pose": pose} if pose else {})
            points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
            scan.set("points", points)
            e57.data3d.append(scan)
            buffers = libe57.VectorSourceDestBuffer()
            for key, values in arrays.items():
                buffers.append(libe57.SourceDestBuffer(file, key, values, len(values), True, True))
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()


def test_every_scan_is_read_with_its_pose(tmp_path):
    # A quarter turn about z. The components are in an order that pye57's own reader misreads.
    rotation = {"x": 0, "y": 0, "z": 0.5**0.5, "w": 0.5**0.5}
    pose = {"rotation": rotation, "translation": {"z": 3, "y": 5_400_000.001, "x": 1}}
    spherical = {
        "sphericalRange": [2.0],
        "sphericalAzimuth": [np.pi / 2],
        "sphericalElevation": [np.pi / 6],
    }
    write_scans(str(tmp_path / "a.e57"), (CARTESIAN, None), (CARTESIAN, pose), (spherical, None))
    cloud = read_points(tmp_path / "a.e57")
    posed = POINTS[:, [1, 0, 2]] * [-1, 1, 1] + [1, 5_400_000.001, 3]
    np.testing.assert_allclose(cloud.points, [*POINTS, *posed, [0, 3**0.5, 1]], rtol=0, atol=1e-8)
    assert cloud["scan"].tolist() == [0] * 5 + [1] * 5 + [2]


def test_every_row_and_field_is_kept(cli):
    fields = {"colorRed": [65535] * 5, "rowIndex": [100_000] * 5, "timeStamp": [0.1] * 5}
    invalid = {name: [0.0] for name in CARTESIAN} | {"cartesianInvalidState": [2]}
    write_scans("a.e57", (CARTESIAN | fields, None), (invalid, None))
    cli.run_cluster("a.e57 -o b.parquet")
    table = pq.read_table("b.parquet").to_pydict()
    assert table["ClusterID"] == [*LABELS, -2]
    assert [table[name][4:] for name in ("red", "rowIndex", "timeStamp")] == [
        [65535, None],
        [100_000, None],
        [0.1, None],
    ]
    assert cli.run_cluster("a.e57 -o labelled/")["written"] == ["labelled/a.ply"]


def test_a_ply_gets_the_fields_in_their_own_types(cli):
    write_scans("a.e57", (CARTESIAN | {"colorRed": [255] * 5}, None))
    cli.run_cluster("a.e57 -o b.ply")
    cloud = read_points("b.ply")
    assert cloud.field_names == ["x", "y", "z", "red", "scan", "ClusterID"]
    assert (cloud.points.tolist(), cloud["red"].dtype) == (POINTS.tolist(), np.uint8)


def test_damage_is_rejected(cli):
    write_scans("a.e57", (CARTESIAN, None))
    content = Path("a.e57").read_bytes()
    for damaged in (content[:-1024], content[:150] + b"damage" + content[156:]):
        write_file("a.e57", damaged)
        assert "damaged" in cli.run_failing_command("a.e57")


@pytest.mark.parametrize(
    "xml",
    [
        '<!DOCTYPE a SYSTEM "other.dtd"><a/>',
        '<a xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:schemaLocation="a other.xsd"/>',
    ],
)
def test_xml_that_names_another_file_is_rejected(cli, xml):
    header = b"ASTM-E57" + np.array([1, 1024, 48, len(xml), 1024], "<u8").tobytes()
    write_file("a.e57", (header + xml.encode()).ljust(1024, b"\0"))
    assert "never opened" in cli.run_failing_command("a.e57")


@pytest.mark.parametrize(("name", "point_count"), [("two_scans", 6), ("translated_scan", 4)])
def test_public_samples_match_pye57(shared_data, name, point_count):
    path = shared_data / "samples" / f"{name}.e57"
    with pye57.E57(str(path)) as e57:
        scans = [e57.read_scan(i, ignore_missing_fields=True) for i in range(e57.scan_count)]
    expected = np.vstack([np.column_stack([scan[key] for key in CARTESIAN]) for scan in scans])
    assert len(expected) == point_count
    np.testing.assert_allclose(read_points(path).points, expected, rtol=1e-12)
