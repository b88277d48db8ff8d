"""`dbscan-gpu cluster --method hdbscan`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dbscan_gpu import HDBSCAN
from tests.datasets import generate_blobs

POINTS = generate_blobs(np.random.default_rng(0), 200, 2)


def run_hdbscan(cli, points, options=""):
    np.save("points.npy", points)
    result = cli.run_command("cluster points.npy --method hdbscan -o labels.npy", options)
    assert result.exit_code == 0, result.stderr
    return result.stdout, np.load("labels.npy").tolist()


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        ("--min-cluster-size 12", {"min_cluster_size": 12}),
        ("--max-cluster-size 20", {"max_cluster_size": 20}),
        ("--min-samples 2 --metric manhattan", {"min_samples": 2, "metric": "manhattan"}),
    ],
)
def test_the_labels_and_the_defaults_are_the_estimators(cli, options, settings):
    stdout, labels = run_hdbscan(cli, POINTS, f"{options} --json")
    assert labels == HDBSCAN(**settings).fit_predict(POINTS).tolist()
    report = json.loads(stdout)
    assert (report["method"], report["eps"]) == ("hdbscan", None)
    assert report["min_cluster_size"] == settings.get("min_cluster_size", 5)


def test_every_output_is_written_and_non_finite_rows_are_not_clustered(cli):
    points = np.c_[[np.nan, 0, 1, np.inf, 10, 11], np.zeros(6)]
    stdout, labels = run_hdbscan(cli, points, "--min-cluster-size 2 --summary s.csv --split parts")
    assert labels == [-2, 0, 0, -2, 1, 1]
    assert "hdbscan, min_cluster_size 2, min_samples 2, euclidean" in stdout
    assert pd.read_csv("s.csv")["size"].tolist() == [2, 2]
    assert len(list(Path("parts").iterdir())) == 2


def test_each_group_is_clustered_on_its_own(cli):
    rows = [(x, group) for x in (0, 1, 5, 10, 11, 30) for group in (7, 3)] + [(0, 9)]
    points = np.c_[rows, np.zeros(len(rows))]
    options = "--groups 2 --columns 1,3 --min-cluster-size 2"
    assert run_hdbscan(cli, points, options)[1] == [0, 1] * 3 + [2, 3] * 2 + [-1] * 3


@pytest.mark.parametrize("row_count", [0, 1, 4])
def test_too_few_points_are_noise(cli, row_count):
    assert run_hdbscan(cli, POINTS[:row_count])[1] == [-1] * row_count


@pytest.mark.parametrize("option", ["--eps 1", "--weight 1", "--scheduler local"])
def test_dbscans_options_are_rejected_before_reading(cli, option):
    result = cli.run_command("cluster absent.npy --method hdbscan", option)
    assert result.exit_code == 2
    assert f"{option.split()[0]} cannot be used with --method hdbscan" in result.stderr


def test_a_maximum_size_below_the_default_minimum_is_rejected(cli):
    result = cli.run_command("cluster absent.npy --method hdbscan --max-cluster-size 3")
    assert result.exit_code == 1
    assert "at least min_cluster_size, 5" in result.stderr
