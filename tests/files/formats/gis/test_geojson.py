"""GeoJSON."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dbscan_gpu.files import parallel
from tests.files.formats.gis.samples import (
    LON_LAT,
    build_collection,
)
from tests.files.samples import LABELS, POINTS, write_file


def test_geojson_keeps_every_member(cli):
    document = build_collection(np.array([[1e-20, 0.1 + 0.2]] * 2), name="é", license={"a": [1]})
    document["features"][0] |= {"id": "a", "properties": None, "style": {"colour": "red"}}
    document["features"][1]["properties"] = {"time": "2020-01-01T00:00:00+02:00", "big": 10**30}
    write_file("a.geojson", json.dumps(document).encode("utf-8-sig"))
    cli.run_cluster("a.geojson -o b.geojson")
    for feature in document["features"]:
        feature["properties"] = {**(feature["properties"] or {}), "ClusterID": 0}
    assert json.loads(Path("b.geojson").read_bytes()) == document


def test_geojson_properties_of_mixed_types_become_text(cli):
    document = build_collection()
    for feature, value in zip(document["features"], [1, "a", {"b": 2}, None, True], strict=True):
        feature["properties"] = {"value": value}
    write_file("a.geojson", json.dumps(document))
    cli.run_cluster("a.geojson -o b.parquet")
    assert pq.read_table("b.parquet")["value"].to_pylist() == ["1", "a", '{"b":2}', None, "true"]


def test_a_geojson_crs_may_follow_the_features(cli):
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32631"}}
    write_file("a.geojson", json.dumps({**build_collection(POINTS), "crs": crs}))
    assert cli.compute_labels("a.geojson") == LABELS


def test_no_property_replaces_the_id_of_a_feature(cli):
    document = build_collection(LON_LAT[:1])
    document["features"][0] |= {"id": 1, "properties": {"id": 2, "feature_id": 3}}
    write_file("a.geojson", json.dumps(document))
    cli.run_cluster("a.geojson -o b.parquet")
    [row] = pq.read_table("b.parquet").to_pylist()
    assert (row["feature_feature_id"], row["id"], row["feature_id"]) == (1, 2, 3)


@pytest.mark.parametrize("chunk_size", [1, parallel.BYTES_PER_CHUNK])
def test_converted_values_keep_their_json_types(cli, monkeypatch, chunk_size):
    monkeypatch.setattr(parallel, "BYTES_PER_CHUNK", chunk_size)
    columns = {
        "x": [-1.0, 0.1 + 0.2, None, 1e21],
        "y": [0.0, 1e-7, 5.0, 123456789012.0],
        "z": [2.0, None, 3.0, 4.5],
        "float32": pa.array([0.1, -0.0, None, 3], pa.float32()),
        "integer": pa.array([2**64 - 1, None, 0, 1], pa.uint64()),
        "flag": [True, False, None, True],
        'a "name"': ["é", None, 'a"\\', "\n\0"],
        "list": [[1.0], [], None, [2.5]],
        "null": [None] * 4,
    }
    pq.write_table(table := pa.table(columns), "a.parquet")
    cli.run_cluster("a.parquet -o b.geojson --jobs 2")
    features = json.loads(Path("b.geojson").read_bytes())["features"]
    expected = table.append_column("ClusterID", [[-1, -2, -2, -1]]).to_pylist()
    assert repr([feature["properties"] for feature in features]) == repr(expected)
    positions = [feature["geometry"] and feature["geometry"]["coordinates"] for feature in features]
    assert positions == [[-1, 0, 2], [0.1 + 0.2, 1e-7], None, [1e21, 123456789012, 4.5]]


def test_a_nested_nan_becomes_null(cli):
    values = [{"list": [np.nan, 1.5], "text": "NaN"}]
    pq.write_table(pa.table({"x": [0.0], "y": [0.0], "value": values}), "a.parquet")
    cli.run_cluster("a.parquet -o b.geojson")
    [feature] = json.loads(Path("b.geojson").read_bytes())["features"]
    assert feature["properties"]["value"] == {"list": [None, 1.5], "text": "NaN"}


@pytest.mark.parametrize("value", [np.inf, [-np.inf], {"list": [1.5, np.inf]}])
def test_infinity_is_rejected_at_any_depth(cli, value):
    pq.write_table(pa.table({"x": [0.0], "y": [0.0], "value": [value]}), "a.parquet")
    assert "'value' (JSON has no infinity)" in cli.run_failing_command("a.parquet -o b.geojson")
