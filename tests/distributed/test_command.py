"""`dbscan-gpu cluster --scheduler`."""

import ipaddress
import os
import socket
import ssl
from pathlib import Path
from types import SimpleNamespace

import laspy
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from dbscan_gpu.distributed import plan, row_groups, summary_tasks, tile_tasks, tiles
from tests.files.samples import make_las, write_file

TILES = "0.parquet 1.parquet 2.parquet 3.parquet"


@pytest.fixture
def scheduler_option(cli, shared_client, monkeypatch):
    """The option for the shared cluster. Writes four tiles: one empty, one with missing values."""
    monkeypatch.setattr(plan, "TARGET_PARTITION_VALUES", 2500)
    monkeypatch.setattr(plan, "MIN_PARTITION_VALUES", 1)
    rng = np.random.default_rng(0)
    for k, size in enumerate([700, 0, 500, 600]):
        x, y = rng.uniform(0, 60, (2, size))
        x[: 9 * (k == 2)] = np.nan
        fields = {"x": x, "y": y, "w": rng.random(size), "class": rng.integers(1, 7, size)}
        fields["t"] = rng.integers(0, 30, size).astype("M8[m]").astype("M8[ms]" if k else "M8[ns]")
        pq.write_table(pa.table(fields), f"{k}.parquet")
    return f"--scheduler {shared_client.scheduler.address}"


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def assert_same_run(cli, scheduler, *arguments):
    reports = (
        cli.run_cluster(*arguments, "-o one/"),
        cli.run_cluster(*arguments, "-o many/", scheduler),
    )
    for report in reports:
        del report["seconds"], report["fit_seconds"], report["written"]
    assert reports[1] == reports[0]
    assert read_directory("many") == read_directory("one")
    return reports[1]


@pytest.mark.parametrize(
    "options",
    [
        "--weight w --exclude-class ground --min-cluster-size 4 --drop-noise --format csv",
        "--lat x --lon y --eps 100000",
        "--exclude-class 1,2,3,4,5,6",
        "--groups class --eps 4 --min-samples 4 --weight w",
        "--eps y=1,x=3 --boxsize 60,inf --min-cluster-size 3 --max-cluster-size 9",
        "--time t --time-eps 2min --groups class --eps 12 --min-samples 4",
    ],
)
def test_outputs_and_report_match_a_local_run(cli, scheduler_option, options):
    assert assert_same_run(cli, scheduler_option, TILES, options)["points"] == 1800


def test_shapefiles_get_their_sidecars_and_lose_obsolete_ones(cli, scheduler_option):
    for directory in ("one", "many"):
        write_file(f"{directory}/2.qix", "the spatial index of an earlier file")
    assert_same_run(cli, scheduler_option, TILES, "--format shp --overwrite")
    assert {path.suffix for path in Path("many").glob("2.*")} == {".shp", ".shx", ".dbf", ".cpg"}


@pytest.mark.parametrize(("group_count", "row_count"), [(3, 1500), (300, 3000)])
def test_groups_match_a_local_run(cli, scheduler_option, group_count, row_count):
    # Three groups are divided in space, with ambiguous border points; 300 are divided by group.
    rng = np.random.default_rng(1)
    for name in "ab":
        x, y = rng.uniform(0, np.sqrt(1.7 * row_count / group_count), (2, row_count))
        # Frequent duplicates, which belong to several groups.
        x[::9], y[::9] = 1, 1
        frames = rng.integers(0, group_count, row_count).astype(str)
        pq.write_table(pa.table({"x": x, "y": y, "frame": frames}), f"{name}.parquet")
    options = "a.parquet b.parquet --groups frame --min-samples 5"
    assert assert_same_run(cli, scheduler_option, options)["clusters"] > 100


@pytest.mark.parametrize(
    "options",
    [
        "--columns x,y,w --eps 2.5 --groups class --aggregate w,class --weight w",
        "--eps 1.7 --boxsize 60 --exclude-class 1",
        "--lat x --lon y --eps 100000 --time w",
        "--eps 2 --time class --time-eps 1",
        "--exclude-class 1,2,3,4,5,6 --aggregate w --groups class",
    ],
)
def test_summary_matches_a_local_run(cli, scheduler_option, monkeypatch, options):
    monkeypatch.setattr(summary_tasks, "MERGE_FAN_IN", 3)
    cli.run_cluster(TILES, options, "--geometry --summary one.parquet")
    report = cli.run_cluster(TILES, options, "--geometry --summary many.parquet", scheduler_option)
    assert report["written"] == ["many.parquet"]
    expected, actual = pd.read_parquet("one.parquet"), pd.read_parquet("many.parquet")
    assert len(actual) == report["clusters"]
    hulls = [shapely.from_wkb(table.pop("geometry")) for table in (expected, actual)]
    assert shapely.equals_exact(*hulls, tolerance=1e-9, normalize=True).all()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.slow
def test_real_tiles_match_a_local_run(cli, scheduler_option, shared_data, monkeypatch):
    monkeypatch.setattr(plan, "TARGET_PARTITION_VALUES", 400_000)
    town = sorted(shared_data.glob("clouds/town_?.laz"))
    report = assert_same_run(cli, scheduler_option, *town, "--eps 1.0005 --min-samples 10")
    assert (report["clusters"], report["noise"]) == (185, 3011)
    assert laspy.read("many/town_6.laz").ClusterID.max() > 0


def test_large_parquet_file_is_split_and_concatenated(cli, scheduler_option, monkeypatch):
    monkeypatch.setattr(row_groups, "MAX_SPLIT_ROWS", 250)
    table = pq.read_table("0.parquet").replace_schema_metadata({"survey": "north"})
    table = table.append_column("tags", pa.array([[str(k)] for k in range(700)]))
    pq.write_table(table, "0.parquet", row_group_size=100, compression="zstd")
    cli.run_cluster(TILES, "--drop-noise -o one/")
    cli.run_cluster(TILES, "--drop-noise -o many/", scheduler_option)
    assert read_directory("many").keys() == read_directory("one").keys()
    one, many = (pq.ParquetFile(f"{directory}/0.parquet") for directory in ("one", "many"))
    assert many.read().equals(one.read(), check_metadata=True)
    assert many.num_row_groups == 4
    assert many.metadata.row_group(3).column(0).compression == "ZSTD"


def test_range_index_continues_across_row_groups(cli, scheduler_option, monkeypatch):
    monkeypatch.setattr(row_groups, "MAX_SPLIT_ROWS", 250)
    frame = pq.read_table("0.parquet").to_pandas().set_axis(range(100, 800)).rename_axis("id")
    frame.to_parquet("0.parquet", row_group_size=100)
    cli.run_cluster("0.parquet --drop-noise -o out.parquet", scheduler_option)
    actual = pq.read_table("out.parquet").to_pandas()
    assert 0 < len(actual) < len(frame)
    assert actual["x"].equals(frame["x"][actual.index])


def test_warnings_of_workers_are_shown_once(cli, scheduler_option):
    for name in ("a.las", "b.las"):
        make_las(epsg=32631).write(name)
    result = cli.run_command("cluster a.las b.las --eps 1 -o out --format csv", scheduler_option)
    assert result.stderr.count("cannot be stored in .csv files") == 1


def test_files_can_be_labelled_in_place(cli, scheduler_option):
    cli.run_cluster(TILES, "-o one/")
    cli.run_cluster(TILES, "-o . --overwrite", scheduler_option)
    assert all(Path(name).read_bytes() == data for name, data in read_directory("one").items())
    assert len(list(Path().iterdir())) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--standardize --split parts", "cannot be used with --standardize or --split"),
        ("--jobs 2", "--jobs cannot be used with a scheduler's address"),
        ("--scheduler ''", "--scheduler must be local or an address"),
        ("--metric canberra", "metric must be one of euclidean"),
        ("missing.parquet", "missing.parquet: No such file"),
        ("--columns x,q", "there is no column 'q'"),
        ("--format las", "only LAS and LAZ can be written as LAS"),
    ],
)
def test_failed_run_reports_its_cause_and_leaves_no_output(cli, scheduler_option, options, message):
    assert message in cli.run_failing_command(TILES, "-o out/", scheduler_option, options)


def test_file_that_changes_during_the_run_stops_it(cli, scheduler_option, monkeypatch):
    def touch_and_plan(*arguments):
        os.utime("3.parquet", (0, 0))
        return plan.build_partition_plan(*arguments)

    monkeypatch.setattr(tiles, "build_partition_plan", touch_and_plan)
    assert "3.parquet: it changed during the run" in cli.run_failing_command(
        TILES, "-o out/", scheduler_option
    )


@pytest.mark.parametrize("is_failure", [False, True])
def test_interrupted_write_leaves_no_temporary_file(cli, scheduler_option, monkeypatch, is_failure):
    write = tile_tasks.write_split

    def write_with_retry(source, target, labels):
        move = write(source, target, labels)
        if source.path.name != "3.parquet":
            return move
        if is_failure:
            raise OSError("the disk is full")
        return write(source, target, labels)

    cli.run_cluster(TILES, "-o one/")
    monkeypatch.setattr(
        tiles, "tile_tasks", SimpleNamespace(**vars(tile_tasks) | {"write_split": write_with_retry})
    )
    if is_failure:
        assert "the disk is full" in cli.run_failing_command(
            TILES, "-o one/ --overwrite", scheduler_option
        )
    else:
        cli.run_cluster(TILES, "-o many/", scheduler_option)
        assert read_directory("many") == read_directory("one")


def assert_certificate_is_required(address):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # An HTTP server fails the handshake with another error, and Dask greets an accepted client.
    with (
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
        socket.create_connection(address, timeout=30) as connection,
        context.wrap_socket(connection) as tls_connection,
    ):
        tls_connection.recv(1)


@pytest.mark.slow
def test_local_cluster_listens_on_loopback_only_requires_a_certificate_and_is_closed(
    cli, scheduler_option, monkeypatch
):
    def list_listening_addresses():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [entry for process in processes for entry in process.net_connections()]
        return {entry.laddr for entry in sockets if entry.status == psutil.CONN_LISTEN}

    def check_ports_and_cluster(client, *arguments):
        opened.update(list_listening_addresses() - before)
        for address in opened:
            assert ipaddress.ip_address(address.ip).is_loopback
            assert_certificate_is_required(address)
        return cluster_tiles(client, *arguments)

    before, opened, cluster_tiles = list_listening_addresses(), set(), tiles.cluster_tiles
    monkeypatch.setattr(tiles, "cluster_tiles", check_ports_and_cluster)
    assert assert_same_run(cli, "--scheduler local", TILES)["clusters"] > 100
    assert opened
    assert not opened & list_listening_addresses()
