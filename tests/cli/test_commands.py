import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from dbscan_gpu.cli import terminal
from dbscan_gpu.files import formats
from tests.files.samples import CSV, LABELS, POINTS, write_file


def list_imported_packages(*arguments):
    """The top-level packages that a new process loads to run a command."""
    script = (
        "import sys; from dbscan_gpu.cli import app; app(sys.argv[1:], standalone_mode=False);"
        "print(*{name.split('.')[0] for name in sys.modules}, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_help_imports_neither_numpy_nor_rich():
    loaded = list_imported_packages("cluster", "--help")
    assert "typer" in loaded
    assert not loaded & {"numpy", "rich"}


def test_csv_run_imports_neither_scikit_learn_nor_pandas(cli):
    write_file("t.csv", CSV)
    loaded = list_imported_packages("cluster", "t.csv", "--eps", "1", "-o", "out.csv")
    assert "pyarrow" in loaded
    assert not loaded & {"sklearn", "pandas", "laspy"}


def test_report_is_written_to_stdout(cli):
    write_file("t.csv", CSV + "9,9,9\nnan,0,0\n")
    result = cli.run_command("cluster t.csv --eps 1 --min-samples 2 --device cpu -o out.csv")
    rows = {line[:15].strip(): line[15:] for line in result.stdout.splitlines()}
    assert rows.pop("time").endswith("s in all")
    assert rows == {
        "columns": "x, y, z",
        "settings": "eps 1.0, min_samples 2, euclidean",
        "points": "7",
        "clusters": "2",
        "noise": "1 (16.7%)",
        "not clustered": "1 (missing values or excluded rows; label -2)",
        "largest": "3 (#1), 2 (#0)",
        "device": "cpu",
        "written": "out.csv",
    }
    assert result.stderr == ""


def test_progress_is_shown_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(terminal, "is_progress_enabled", lambda: True)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    np.save("in.npy", np.zeros((100_000, 3)))
    result = cli.run_command("cluster in.npy --eps 1 -o out.npy --json")
    assert json.loads(result.stdout)["clusters"] == 1
    assert all(phase in result.stderr for phase in ("reading", "linking cores", "writing"))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("c,a", ["c", "a"]),
        ("'1, 3-4'", ["a", "c", "d-e"]),
        ("A-c", ["a", "b", "c"]),
        ("b..d-e", ["b", "c", "d-e"]),
        ("d-e", ["d-e"]),
        ("f,g", ["f,g"]),
    ],
)
def test_columns_are_selected_by_name_number_or_range(cli, columns, expected):
    write_file("t.csv", 'a,b,c,d-e,"f,g"\n1,2,3,4,5\n')
    assert cli.run_cluster("t.csv --columns", columns)["columns"] == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--columns x,w", "no column 'w'. The columns are: 1 x, 2 y, 3 z"),
        ("--columns 0-2", "no column '0-2'"),
        ("--columns 4", "no column '4'"),
        ("--columns x,1", "selected twice"),
        ("--lat x", "must both be given"),
        ("--lat x --lon y --metric cosine", "replace --columns"),
        ("--lat x --lon y --standardize", "--standardize"),
        ("--metric latlon", "--lat and --lon"),
        ("--metric nearness", "nearness"),
        ("--exclude-class 2", "no column 'classification'"),
        ("--exclude-class lava", "lava"),
        ("--boxsize 1,2", "boxsize"),
        ("--boxsize wide", "boxsize"),
        ("--decimal ;", "--decimal"),
        ("--drop-noise", "--output"),
        ("--eps 0", "eps must be"),
        ("--eps nan", "eps must be"),
        ("--min-samples 0", "min_samples must be"),
        ("--jobs 0", "jobs"),
        ("--device tpu", "tpu"),
        ("--device cuda:99", "error: "),
    ],
)
def test_invalid_option_is_named_in_the_error(cli, arguments, cause):
    write_file("t.csv", CSV)
    assert cause in cli.run_failing_command("t.csv", arguments)


def test_control_characters_in_names_are_escaped(cli):
    write_file("[bold].csv", "[red]a[/],\x1b[2Jb\n1,2\n")
    message = cli.run_failing_command(Path("[bold].csv"))
    assert "[bold].csv" in message
    assert r"1 [red]a[/], 2 \x1b[2Jb" in message


def test_missing_library_error_has_the_install_command(cli, monkeypatch):
    write_file("in.las", "LASF")
    for name in [name for name in sys.modules if name.startswith(f"{formats.__name__}.las")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(formats, "las", raising=False)
    monkeypatch.setitem(sys.modules, "laspy", None)
    message = cli.run_failing_command("in.las")
    assert message.count("\n") == 1
    assert 'needs laspy: run pip install ".[files]"' in message


def test_weight_column_is_applied_and_is_not_a_coordinate(cli):
    np.save("in.npy", [[0, 5], [10, 2], [10.5, 2], [20, 6], [20.5, -3], [0, np.nan]])
    assert cli.compute_labels("in.npy --weight 2 --min-samples 4") == [0, 1, 1, -1, -1, -2]


def test_standardize_rescales_the_columns(cli):
    np.save("in.npy", np.c_[POINTS * [1e6, 1e-6, 1], np.ones(5)])
    assert cli.compute_labels("in.npy --standardize --eps 0.2") == LABELS


def test_lat_and_lon_interpret_eps_as_metres(cli):
    write_file("t.csv", "lng,lat\n10,60\n10.001,60\n10,60.001\n")
    assert cli.compute_labels("t.csv --lat lat --lon lng --eps 80") == [0, 0, -1]


def test_small_clusters_become_noise(cli):
    np.save("in.npy", [20.0, 21, 22, 23, 10, 0, -1, -2])
    options = "--eps 10 --min-samples 4 --min-cluster-size 4"
    assert cli.compute_labels("in.npy", options) == [0, 0, 0, 0, 0, -1, -1, -1]


@pytest.mark.parametrize("boxsize", ["10", "10,20,30"])
def test_periodic_box_joins_opposite_faces(cli, boxsize):
    np.save("in.npy", [[0.1, 5, 5], [9.9, 5, 5], [5, 5, 5]])
    assert cli.compute_labels("in.npy --eps 0.3 --boxsize", boxsize) == [0, 0, -1]


def test_groups_are_matched_by_value_across_files(cli):
    write_file("a.csv", "x,y,user\n0,0,ann\n0,0,bo\n0,0,\n0,0,007\n")
    write_file("b.csv", "x,y,user\n0,0, bo\n0,0,7\n0,0,ann\n")
    cli.run_cluster("a.csv b.csv --groups user -o out --format npy")
    assert np.load("out/a.npy").tolist() == [0, 1, -2, -1]
    assert np.load("out/b.npy").tolist() == [1, -1, 0]


def test_numeric_column_can_define_groups(cli):
    np.save("in.npy", [[0, 7], [0, 3], [0, np.nan], [0, 7]])
    assert cli.compute_labels("in.npy --groups 2") == [0, -1, -2, 0]


def test_demo_finds_one_cluster_per_object(cli, monkeypatch):
    demo = import_module("dbscan_gpu.cli.demo")
    monkeypatch.setattr(demo, "POINT_COUNT", 10_000)
    monkeypatch.setattr(demo, "OBJECT_COUNT", 4)
    report = json.loads(cli.run_command("demo --json --device cpu").stdout)
    assert (report["points"], report["clusters"], report["device"]) == (10_000, 4, "cpu")
    assert 200 < report["noise"] <= 300


def test_devices_lists_the_cpu_first(cli):
    assert cli.run_command("devices").stdout.split()[:2] == ["cpu", "usable"]
    first, *gpus = json.loads(cli.run_command("devices --json").stdout)
    assert (first["name"], first["usable"]) == ("cpu", True)
    assert all(gpu["name"].startswith("cuda") and gpu["detail"] for gpu in gpus)


def test_only_pcd_needs_pypcd4(cli):
    write_file("in.pcd", "VERSION 0.7")
    write_file("in.csv", CSV)
    script = (
        "import sys; sys.modules['pypcd4'] = sys.modules['lzf'] = None\n"
        "from dbscan_gpu.files.formats import las, numpy_arrays, parquet, ply, raw, text\n"
        "from dbscan_gpu.files.formats.ply import conversion\n"
        "from dbscan_gpu.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "cluster", "in.csv", "in.pcd", "--eps", "1"]
    message = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert message.startswith("error: in.pcd: this format needs pypcd4: run pip install")
