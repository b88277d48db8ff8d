import json
import struct
from datetime import datetime
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dbscan_gpu.distributed.row_groups import concatenate_files
from dbscan_gpu.files.formats.geoparquet import AnnotatedWkbType
from tests.files.samples import LABELS, POINTS, write_file

TIMES = 1_700_000_000 * 10**9 + np.array([0, 10, 100, 110])


def write_parquet(name, **columns):
    pq.write_table(pa.table(columns), name)


def test_parquet_keeps_types_metadata_and_compression(cli):
    table = pa.table(
        {
            "x": pa.array([Decimal("0.1"), Decimal("1.1"), None]),
            "y": pa.array([0, 0, 0], pa.uint8()),
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
            "nested": [{"a": [1, None]}, None, {"a": []}],
            "when": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
            "blob": [b"\xff", b"", None],
        },
        metadata={"geo": "{}"},
    )
    pq.write_table(table, "in.parquet", compression="zstd", row_group_size=2)
    cli.run_cluster("in.parquet -o out.parquet")
    out = pq.read_table("out.parquet")
    assert out.drop_columns("ClusterID").equals(pq.read_table("in.parquet"), check_metadata=True)
    assert out["ClusterID"].to_pylist() == [0, 0, -2]
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"
    assert "field 'nested'" in cli.run_failing_command("in.parquet -o out.csv")
    assert "contains timestamp" in cli.run_failing_command("in.parquet --columns when")


@pytest.mark.parametrize("codec", ["none", "lz4", "gzip", "brotli"])
def test_every_codec_can_be_written_back(cli, codec):
    pq.write_table(pa.table({"x": [0], "y": [0]}), "in.parquet", compression=codec)
    cli.run_cluster("in.parquet -o out.parquet")
    before, after = (pq.read_metadata(f"{name}.parquet").row_group(0) for name in ("in", "out"))
    assert after.column(0).compression == before.column(0).compression


def test_int96_timestamps_do_not_overflow(cli):
    table = pa.table({"x": [0], "y": [0], "until": [datetime(9999, 12, 31)]})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    cli.run_cluster("in.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["until"].to_pylist() == [datetime(9999, 12, 31)]


def test_list_column_provides_several_coordinates(cli):
    write_parquet("in.parquet", e=[[1.0, 0], None, [50.0, 0], [0, 1.0]])
    assert cli.compute_labels("in.parquet --columns e --metric cosine --eps 0.01") == [0, -2, 0, -1]
    write_parquet("ragged.parquet", e=[[1.0, 0], [1.0], [1.0, 2, 3]])
    assert "different lengths" in cli.run_failing_command("ragged.parquet --columns e")


@pytest.mark.parametrize("name", ["in.npy", "in.csv", "in.parquet"])
def test_nanosecond_times_keep_their_differences(cli, name):
    np.save("in.npy", TIMES[:, None])
    write_file("in.csv", "x,y\n" + "".join(f"{time},0.5\n" for time in TIMES))
    write_parquet("in.parquet", x=TIMES, y=np.zeros(4, "u8"))
    assert cli.compute_labels(name, "--eps 20") == [0, 0, 1, 1]
    assert cli.compute_labels(name, "--eps 0.5 --standardize") == [0, 0, 1, 1]


def test_nanosecond_times_keep_their_differences_beside_nulls_and_across_files(cli):
    write_parquet("a.parquet", t=[int(TIMES[0]), None, int(TIMES[2])])
    write_file("b.csv", f"t\n{TIMES[1]}\n\nNA\n5\n")
    cli.run_cluster("a.parquet b.csv --columns t --eps 20 -o out --format npy")
    assert np.load("out/a.npy").tolist() == [0, -2, -1]
    assert np.load("out/b.npy").tolist() == [0, -2, -1]


@pytest.mark.parametrize("name", ["point_id", "x", None])
def test_range_index_keeps_its_values(cli, name):
    frame = pd.DataFrame(POINTS, pd.RangeIndex(50, 0, -10, name=name), list("xyz"))
    frame.to_parquet("in.parquet")
    cli.run_cluster("in.parquet --drop-noise -o out.parquet --split parts")
    expected = frame.assign(ClusterID=np.int32(LABELS))
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected.drop(30))
    assert pd.read_parquet("parts/cluster_1.parquet").index.tolist() == [20, 10]


def test_named_range_index_is_a_column_in_text(cli):
    pd.DataFrame(POINTS, pd.RangeIndex(5, name="id"), list("xyz")).to_parquet("in.parquet")
    cli.run_cluster("in.parquet --drop-noise -o out.csv")
    assert pd.read_csv("out.csv")["id"].tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", "a", "b"], pa.string_view()),
        pa.array([b"a", b"a", b"b"], pa.binary_view()),
        pa.array([bytes(16), bytes(16), b"1" * 16], pa.uuid()),
        pa.array(["1", "1", "2"], pa.json_(pa.string_view())),
        pa.array(np.float16([1, 1, 2])),
        pa.array([1, 1, 2], pa.decimal32(4, 1)),
    ],
    ids=lambda column: str(column.type),
)
def test_any_scalar_type_serves_as_a_group_and_survives_nesting(cli, column):
    nested = pa.ListArray.from_arrays([0, 2, 2, 3], column)
    write_parquet("in.parquet", x=[0] * 3, y=[0] * 3, key=column, nested=nested)
    cli.run_cluster("in.parquet --groups key --drop-noise -o out.parquet")
    actual = pq.read_table("out.parquet").drop_columns("ClusterID")
    assert actual.equals(pq.read_table("in.parquet")[:2])


def test_views_inside_a_struct_are_written(cli):
    tags = pa.array([{"name": "a"}] * 1000, pa.struct([("name", pa.string_view())]))
    table = pa.table({"x": np.zeros(1000), "y": np.zeros(1000), "tags": tags})
    with pq.ParquetWriter("in.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.write_table(table)
    cli.run_cluster("in.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["tags"].to_pylist() == tags.to_pylist() * 2


def test_times_that_differ_by_nanoseconds_are_different_groups(cli):
    write_parquet("a.parquet", x=[0] * 3, y=[0] * 3, t=pa.array([1000, 1001, 1002], "time64[ns]"))
    write_parquet("b.parquet", x=[0], y=[0], t=pa.array([1], "time64[us]"))
    cli.run_cluster("a.parquet b.parquet --groups t -o out --format npy")
    assert np.load("out/a.npy").tolist() == [0, -1, -1]


def test_spark_schema_lists_the_label_once(cli):
    key = b"org.apache.spark.sql.parquet.row.metadata"
    fields = [{"name": name, "type": "long", "nullable": True, "metadata": {}} for name in "xy"]
    metadata = {key: json.dumps({"type": "struct", "fields": fields})}
    pq.write_table(pa.table({"x": [0], "y": [0]}, metadata=metadata), "a.parquet")
    expected = [*fields, {"name": "ClusterID", "type": "integer", "nullable": True, "metadata": {}}]
    for _ in range(2):
        cli.run_cluster("a.parquet -o a.parquet --overwrite")
        assert json.loads(pq.read_metadata("a.parquet").metadata[key])["fields"] == expected


@pytest.mark.parametrize(
    "parameters", [{}, {"crs": "EPSG:32631"}, {"crs": "OGC:CRS84", "edges": "spherical"}]
)
def test_geometry_annotations_are_kept(cli, parameters):
    data_type = AnnotatedWkbType(pa.binary(), json.dumps(parameters).encode())
    points = data_type.wrap_array(pa.array([struct.pack("<BIdd", 1, 1, 0, y) for y in (0, 0, 0.5)]))
    pq.write_table(pa.table({"shape": points}), "a.parquet", store_schema=False)
    expected = str(pq.ParquetFile("a.parquet").schema.column(0).logical_type)
    report = cli.run_cluster("a.parquet -o a.parquet --overwrite --split parts")
    is_geographic = parameters.get("crs") == "OGC:CRS84"
    assert report["metric"] == ("latlon" if is_geographic else "euclidean")
    concatenated = BytesIO()
    concatenate_files([Path("a.parquet")] * 2, concatenated)
    for source in ("a.parquet", "parts/cluster_0.parquet", concatenated):
        assert str(pq.ParquetFile(source).schema.column(0).logical_type) == expected


def test_logical_type_that_cannot_be_written_is_not_dropped_silently(cli):
    shapes = AnnotatedWkbType(pa.binary(), b'{"crs": "EPSG:32631"}').wrap_array(
        pa.nulls(1, pa.binary())
    )
    shapes = pa.StructArray.from_arrays([shapes], ["nested"])
    pq.write_table(pa.table({"x": [0], "y": [0], "shape": shapes}), "a.parquet", store_schema=False)
    expected = "the Parquet type Geometry(crs=EPSG:32631) of 'shape.nested' cannot be written"
    assert expected in cli.run_failing_command("a.parquet -o a.parquet --overwrite")
    for option in ("-o b.parquet", "--split parts"):
        result = cli.run_command("cluster a.parquet --eps 1", option)
        assert result.exit_code == 0
        assert f"warning: {expected}" in result.stderr
    assert cli.run_command("cluster a.parquet --eps 1 -o b.npy").stderr == ""
