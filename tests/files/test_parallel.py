import gzip
import threading
import zlib
from pathlib import Path

import laspy
import numpy as np
import pytest

from dbscan_gpu.files import parallel
from dbscan_gpu.files.formats import number_parsing
from dbscan_gpu.files.formats.text import blocks, cells, compression, rows
from tests.files.samples import build_ply_header, make_las, write_file


def test_results_are_consumed_in_order_while_calls_overlap():
    second_has_run = threading.Event()

    def run_item(index):
        if index == 1:
            second_has_run.set()
        return second_has_run.wait(10) and index

    with parallel.use_threads(2):
        assert parallel.map_in_order(run_item, range(20)) == list(range(20))


def test_no_thread_outlives_an_error():
    threads = set()

    def record_thread(index):
        threads.add(threading.current_thread())
        return index

    with parallel.use_threads(3), pytest.raises(ZeroDivisionError):
        parallel.run_in_order(record_thread, range(100), lambda index: 1 / index)
    assert threads
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(
    "conversion",
    [
        "las las",
        "las ply",
        "npy csv",
        "ply ply",
        "las csv.gz",
        "csv csv",
        "csv parquet",
        "asc asc",
        "xyz xyz",
    ],
)
def test_outputs_depend_on_neither_threads_nor_chunks(cli, monkeypatch, conversion):
    rng = np.random.default_rng(0)
    points = rng.integers(1000, size=(300, 3)) / 100
    las = make_las(points)
    las.return_number, las.gps_time = rng.integers(4, size=300), rng.random(300)
    las.write("a.las")
    np.save("a.npy", np.asfortranarray(points))
    write_file(
        "a.ply",
        build_ply_header("binary_big_endian", "x y z", 300).encode()
        + points.astype(">f4").tobytes(),
    )
    lines = [" ".join(map(str, point)) for point in points]
    lines[207] = "1 nan 2"
    write_file("a.asc", "\r\n\r\n".join(lines).replace(" ", "  "))
    write_file("a.csv", "\n".join(["x y z", *lines]).replace(" ", ","))
    frames = (lines[:20], [], lines[20:], [])
    write_file(
        "a.xyz",
        "".join(f"{len(frame)}\n\n" + "".join(f"C {line}\n" for line in frame) for frame in frames),
    )
    input_suffix, suffix = conversion.split()
    cli.run_cluster(f"a.{input_suffix} -o expected.{suffix} --jobs 1")
    for module, name in (
        (parallel, "BYTES_PER_CHUNK"),
        (cells, "BLOCK_SIZE"),
        (compression, "BUFFER_SIZE"),
    ):
        monkeypatch.setattr(module, name, 512)
    for module, name in (
        (rows, "ROWS_PER_WRITE"),
        (blocks, "LINES_PER_CHUNK"),
        (number_parsing, "CELLS_PER_CAST"),
    ):
        monkeypatch.setattr(module, name, 10)
    cli.run_cluster(f"a.{input_suffix} -o actual.{suffix} --jobs 3")
    actual, expected = (Path(f"{name}.{suffix}").read_bytes() for name in ("actual", "expected"))
    if suffix == "csv.gz":  # zlib reads only the first member of a file.
        actual, expected = zlib.decompress(actual, wbits=31), gzip.decompress(expected)
    assert actual == expected
    if suffix == "las":
        header = laspy.read("actual.las").header
        np.testing.assert_allclose([header.mins, header.maxs], [points.min(0), points.max(0)])
        assert (
            header.number_of_points_by_return[:3].tolist()
            == np.bincount(las.return_number)[1:].tolist()
        )
