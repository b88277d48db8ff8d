"""Parquet files that are encoded in parts."""

from decimal import Decimal
from io import BytesIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from dbscan_gpu.files import parallel
from dbscan_gpu.files.formats import geoparquet, parquet_parts

ROWS = np.arange(100)
TABLE = pa.table(
    {
        "float": ROWS / 7 - 3,
        "boolean": ROWS % 3 == 0,
        "text": pa.array([None, "é" * 200, "", "a"] * 25, pa.string_view()),
        "category": pa.array(["b", "a"] * 50).dictionary_encode(),
        "list": [[{"a": row}] * (row % 3) for row in range(100)],
        "decimal": [Decimal("-1.25")] * 100,
        "time": pa.array(ROWS, pa.timestamp("ns", "Europe/Paris")),
        "null": pa.nulls(100),
        **{f"integer{index}": (ROWS * index).astype(np.int8) for index in range(10)},
    },
    metadata={"survey": "north"},
)


def encode_table(table, **options):
    pq.write_table(table, stream := BytesIO(), **options)
    return stream.getvalue()


def concatenate_tables(*tables):
    with parquet_parts.concatenate_parts(stream := BytesIO()) as append_part:
        for table in tables:
            append_part(encode_table(table))
    return stream


@pytest.mark.parametrize("compression", ["NONE", "ZSTD"])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_parts_give_the_file_of_one_writer(monkeypatch, thread_count, compression):
    monkeypatch.setattr(parquet_parts, "MAX_GROUP_ROWS", 6)
    monkeypatch.setattr(parquet_parts, "PYARROW_GROUP_ROWS", 6)
    table = TABLE.append_column("point", [shapely.to_wkb(shapely.points(ROWS, -ROWS))])
    table = geoparquet.annotate_geometries(table, {"point": {"crs": "EPSG:32631"}})
    with parallel.use_threads(thread_count):
        parquet_parts.write_table(table, stream := BytesIO(), compression=compression)
    expected = BytesIO(encode_table(table, compression=compression, row_group_size=6))
    assert pq.read_metadata(stream).to_dict() | {"serialized_size": 0} == (
        pq.read_metadata(expected).to_dict() | {"serialized_size": 0}
    )
    assert pq.read_table(stream).equals(pq.read_table(expected), check_metadata=True)


def test_wide_rows_get_shorter_row_groups(monkeypatch):
    monkeypatch.setattr(parquet_parts, "MAX_GROUP_BYTES", 200)
    parquet_parts.write_table(pa.table({"float": ROWS / 7}), stream := BytesIO())
    assert pq.read_metadata(stream).num_row_groups == 4


def test_short_row_groups_do_not_repeat_a_large_dictionary(monkeypatch):
    monkeypatch.setattr(parquet_parts, "MAX_GROUP_ROWS", 6)
    table = pa.table({"category": pa.array(ROWS.astype(str)).dictionary_encode()})
    parquet_parts.write_table(table, stream := BytesIO())
    assert stream.tell() == len(encode_table(table))


@pytest.mark.parametrize("row_count", [0, 100])
def test_another_reader_accepts_parts_of_which_some_are_empty(row_count):
    table = TABLE[:row_count]
    stream = concatenate_tables(table[:0], table[:30], table[:0], table[30:])
    assert pl.read_parquet(stream.getvalue()).equals(pl.read_parquet(encode_table(table)))
    assert pq.read_table(stream).num_rows == row_count


def test_parts_with_different_types_are_rejected():
    tables = (pa.table({"time": pa.array([1], pa.timestamp(unit))}) for unit in ("ns", "us"))
    with pytest.raises(ValueError, match="different column types"):
        concatenate_tables(*tables)
