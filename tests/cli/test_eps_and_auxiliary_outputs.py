import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_moons

from dbscan_gpu import dbscan, suggest_eps, summarize, sweep
from tests.cli.conftest import snapshot_files

MOONS = make_moons(300, noise=0.05, random_state=0)[0]


@pytest.fixture(autouse=True)
def save_moons(cli):
    np.save("moons.npy", MOONS)


def test_eps_prints_the_suggestion_and_a_sweep_around_it(cli):
    report = json.loads(cli.run_command("eps moons.npy --min-samples 4 --json").stdout)
    table = pd.DataFrame(report["sweep"])
    assert report["eps"] == suggest_eps(MOONS, 4) == table["eps"][4]
    assert table.equals(pd.DataFrame(sweep(MOONS, table["eps"], min_samples=4)))
    lines = cli.run_command("eps moons.npy --min-samples 4").stdout.splitlines()
    assert lines[0].startswith(f"Suggested eps: {report['eps']} ")
    [marked] = [line.split() for line in lines if line.endswith("<- suggested")]
    assert marked[:2] == [str(report["eps"]), "2"]


def test_eps_lists_the_stable_range_of_each_scale(cli):
    centres = [[x + offset, 0] for x in (0, 100, 200) for offset in (0, 3)]
    np.save("nested.npy", make_blobs(600, centers=centres, cluster_std=0.1, random_state=0)[0])
    ranges = json.loads(cli.run_command("eps nested.npy --json").stdout)["stable_ranges"]
    assert [row["n_clusters"] for row in ranges] == [6, 3]
    assert ranges[0]["min_eps"] < 0.2 < 2 < ranges[0]["max_eps"] < ranges[1]["min_eps"] < 3
    last_line = cli.run_command("eps nested.npy").stdout.splitlines()[-1]
    assert last_line.split()[1] == "3"
    assert last_line.endswith(f"{ranges[1]['min_eps']} to {ranges[1]['max_eps']}")


@pytest.mark.parametrize("command", ["eps", "cluster"])
def test_data_without_clusters_gives_a_warning(cli, command):
    np.save("uniform.npy", np.random.default_rng(0).random((500, 2)))
    result = cli.run_command(command, "uniform.npy")
    assert result.exit_code == 0
    assert "warning: no eps separates the data" in result.stderr
    assert "--method hdbscan" in result.stderr


def test_eps_plot_requires_overwrite_to_replace_a_file(cli):
    Path("eps.svg").write_text("mine")
    assert "pass --overwrite" in cli.run_command("eps moons.npy --plot eps.svg").stderr
    assert Path("eps.svg").read_text() == "mine"
    assert cli.run_command("eps moons.npy --plot eps.svg --overwrite").exit_code == 0
    assert "k-distance" in Path("eps.svg").read_text(encoding="utf-8")


def test_cluster_without_eps_uses_and_prints_the_suggestion(cli):
    result, eps = cli.run_command("cluster moons.npy -o labels.npy --json"), suggest_eps(MOONS)
    assert f"the suggested {eps} is used" in result.stderr
    assert json.loads(result.stdout)["eps"] == eps
    np.testing.assert_array_equal(np.load("labels.npy"), dbscan(MOONS, eps)[1])


@pytest.mark.parametrize("row_count", [0, 2])
def test_too_few_points_need_no_eps(cli, row_count):
    np.save("few.npy", MOONS[:row_count])
    assert (
        cli.run_command("cluster few.npy -o labels.npy --summary s.csv --plot p.png").exit_code == 0
    )
    assert np.load("labels.npy").tolist() == [-1] * row_count
    assert len(pd.read_csv("s.csv")) == 0


@pytest.mark.parametrize(
    "option", ["--weight 1", "--groups 1", "--scheduler local", "--metric hamming"]
)
def test_eps_is_required_with_unsupported_options(cli, option):
    result = cli.run_command("cluster moons.npy", option)
    assert result.exit_code == 2
    assert f"eps cannot be suggested with {option.split()[0]}" in result.stderr


@pytest.mark.parametrize(
    ("name", "read_table"),
    [("s.csv", pd.read_csv), ("s.TSV", pd.read_table), ("s.parquet", pd.read_parquet)],
)
def test_summary_is_in_the_units_of_the_file(cli, name, read_table):
    frame = pd.DataFrame(np.r_[[[np.nan, 0]], MOONS * 100], columns=["x", "y"])
    frame.to_csv("points.csv", index=False)
    labels = cli.compute_labels("points.csv --eps 0.3 --standardize --summary", name)
    pd.testing.assert_frame_equal(read_table(name), pd.DataFrame(summarize(frame, labels)))


def test_summary_escapes_formulas_in_group_names(cli):
    names = ["=1+1", "-5", "plain, quoted", "@x"]
    pd.DataFrame({"x": 0, "y": 0, "user": names * 2}).to_csv("users.csv", index=False)
    cli.run_cluster("users.csv --groups user --summary s.csv")
    assert pd.read_csv("s.csv")["group"].tolist() == ["'=1+1", "-5", "plain, quoted", "'@x"]


def test_group_name_keeps_its_bytes(cli):
    Path("users.csv").write_bytes(b"x,y,user\n" + b"0,0,M\xfcller\n" * 2)
    cli.run_cluster("users.csv --groups user --summary s.csv")
    assert Path("s.csv").read_bytes().rstrip().endswith(b",M\xfcller")


def test_cluster_writes_a_figure(cli):
    assert cli.run_cluster("moons.npy --plot out/p.PNG")["written"] == [str(Path("out/p.PNG"))]
    assert Path("out/p.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--plot p.gif", "must end in one of .png"),
        ("--summary s.las", "must end in one of .csv"),
        ("--summary old.csv", "pass --overwrite"),
        ("--summary a.csv -o a.csv", "two outputs"),
        ("old.csv --summary old.csv --overwrite", "this is an input"),
        ("--plot p.png --scheduler local", "--plot"),
        ("--aggregate x", "need --summary"),
        ("--plot p.png --metric precomputed", "takes coordinates"),
    ],
)
def test_invalid_output_paths_are_rejected_before_reading(cli, options, message):
    Path("old.csv").write_text("mine")
    assert message in cli.run_failing_command("absent.csv", options)


def test_missing_matplotlib_is_reported_before_reading(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "dbscan_gpu.plot", raising=False)
    assert 'pip install ".[plot]"' in cli.run_failing_command("absent.csv --plot p.png")


def test_figure_write_error_leaves_no_other_output(cli, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", raise_disk_full)
    before = snapshot_files()
    result = cli.run_command("cluster moons.npy --eps 1 -o l.npy --summary s.csv --plot p.png")
    assert "p.png: No space left" in result.stderr
    assert snapshot_files() == before
