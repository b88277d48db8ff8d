"""--time, --time-eps, one --eps for each column, open axes and --max-cluster-size."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

# Two visits to one location. The first has a gap of exactly ten minutes.
TIMES = pd.Series(
    pd.Timestamp("2024-01-13 23:50") + pd.to_timedelta([0, 10, 15, 1440, 1445], "min")
)
LABELS = [0, 0, 0, 1, 1]


def write_table(name, times=TIMES, **columns):
    frame = pd.DataFrame({"x": 1.5, "y": 2.5, "t": times, **columns})
    if name.endswith(".csv"):
        frame.to_csv(name, index=False)
    elif name.endswith(".npz"):
        np.savez(name, x=frame.x, y=frame.y, t=np.array(list(times)))
    else:
        frame.to_parquet(name)
    return name


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("a.csv", TIMES),
        ("a.csv", TIMES.dt.strftime("%d/%m/%Y %H:%M")),
        ("a.csv", TIMES.dt.tz_localize("Asia/Kolkata")),
        ("a.parquet", TIMES),
        ("a.parquet", TIMES.dt.tz_localize("UTC")),
        ("a.parquet", TIMES - TIMES[0]),
        ("a.parquet", TIMES.astype(str)),
        ("a.npz", TIMES.to_numpy()),
        ("a.npz", TIMES.astype(str)),
    ],
)
def test_visits_are_separate_clusters(cli, name, times):
    arguments = write_table(name, times), "--lat y --lon x --time t"
    assert cli.compute_labels(*arguments, "--time-eps 10min") == LABELS
    assert cli.compute_labels(*arguments, "--time-eps 599.999s") == [-1, 0, 0, 1, 1]


def test_a_date_column_and_a_time_column(cli):
    write_table("a.csv", TIMES.dt.strftime("%H:%M:%S"), day=TIMES.dt.strftime("%d.%m.%Y"))
    assert cli.compute_labels("a.csv --time day,t --time-eps 0.1h240s") == LABELS
    assert "not one of dates" in cli.run_failing_command("a.csv --time x,t --time-eps 1h")


def test_numbers_and_missing_times(cli):
    write_table("a.csv", [np.nan, 1, 2, 4, 5])
    assert cli.compute_labels("a.csv --time t --time-eps 1") == [-2, 0, 0, 1, 1]
    write_table("empty.csv", [np.nan] * 2)
    assert cli.run_cluster("empty.csv --time t --time-eps 1")["not_clustered"] == 2
    assert cli.run_cluster("empty.csv a.csv --time t --time-eps 1")["clusters"] == 2


def test_files_may_differ_in_unit_but_not_in_having_a_time_zone(cli):
    write_table("a.csv", TIMES[:1])
    write_table("b.parquet", TIMES[1:].astype("M8[ns]"))
    write_table("c.parquet", TIMES[1:].dt.tz_localize("UTC"))
    options = "--time t --time-eps 10min"
    assert cli.run_cluster("a.csv b.parquet", options)["noise"] == 0
    assert "with a time zone, but" in cli.run_failing_command("a.csv c.parquet", options)


def test_an_ambiguous_date_order_needs_the_option(cli):
    write_table("a.csv", ["01/02/2024", "02/02/2024"])
    options = "a.csv --time t --time-eps 1d"
    message = cli.run_failing_command(options)
    assert "column 't': '01/02/2024' in row 1 has an ambiguous date order" in message
    assert cli.compute_labels(options, "--date-order dmy") == [0, 0]
    assert cli.compute_labels(options, "--date-order mdy") == [-1, -1]


def test_the_summary_and_the_report_show_times(cli):
    report = cli.run_cluster(write_table("a.csv"), "--time t --time-eps 10min --summary s.csv")
    assert report["time_eps"] == 600
    table = pd.read_csv("s.csv", parse_dates=["start"])
    assert (table.start.tolist(), table.duration.tolist()) == ([TIMES[0], TIMES[3]], [900, 300])
    assert cli.run_cluster("a.csv --time t --summary s.csv --overwrite")["clusters"] == 1


def test_gpx_times(cli, shared_data):
    path = shared_data / "samples" / "cerknicko_jezero.gpx"
    plain, timed = (
        cli.run_cluster(path, "--eps 100000", options)
        for options in ("", "--time time --time-eps 5min")
    )
    assert timed["not_clustered"] == 0
    assert timed["clusters"] > plain["clusters"] == 1


def test_one_eps_for_each_column_in_any_order(cli):
    Path("a.csv").write_text("X [nm],Y [nm],Z [nm]\n0,0,0\n0,0,5\n2,0,0\n")
    assert cli.compute_labels("a.csv --eps z=5,x=1,y=1") == [0, 0, -1]
    expected = {"X [nm]": 2, "Y [nm]": 1, "Z [nm]": 4}
    assert cli.run_cluster("a.csv --eps z=4,x=2,y=1")["eps"] == expected


def test_an_open_axis(cli):
    Path("a.csv").write_text("x,y\n0.1,-3\n9.9,-3\n5,0.1\n5,9.9\n")
    assert cli.compute_labels("a.csv --boxsize 10,inf --summary s.csv") == [0, 0, -1, -1]
    assert pd.read_csv("s.csv").centre_y.tolist() == [-3]


def test_the_report_counts_removed_clusters(cli):
    np.save("a.npy", np.repeat([0, 10, 20, 30], [2, 5, 3, 2])[:, None])
    options = "a.npy --min-cluster-size 3 --max-cluster-size 4"
    report = cli.run_cluster(options)
    assert (report["clusters"], report["noise"]) == (1, 9)
    assert report["removed_clusters"] == {"too_small": 2, "too_large": 1}
    text = cli.run_command("cluster --eps 1 --min-samples 2", options).stdout
    assert "2 clusters under 3 rows, 1 cluster over 4 rows" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time t --time-eps 600", "needs a unit, such as 600s or 600min"),
        ("--time n --time-eps 10min", "holds numbers of unknown unit"),
        ("--time t --time-eps 1M", "must be a number with one of"),
        ("--time n --time-eps -1", "time_eps must be"),
        ("--time t", "--time needs --time-eps"),
        ("--time-eps 1", "--time-eps needs --time"),
        ("--eps 1,5", "--eps must be a number"),
        ("--eps x=1", "must name each coordinate once: x, y"),
        ("--eps x=1,X=1,y=1", "must name each coordinate once: x, y"),
        ("--eps x=1,y=0", "each value of eps must be"),
        ("--eps x=1,y=1 --lat y --lon x", "metric must be"),
        ("--min-cluster-size 3 --max-cluster-size 2", "at least min_cluster_size"),
    ],
)
def test_invalid_options_are_explained(cli, options, message):
    output = cli.run_failing_command(write_table("a.csv", n=range(5)), options)
    assert message in " ".join(output.replace("│", " ").split())
