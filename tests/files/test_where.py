from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dbscan_gpu import read_points
from dbscan_gpu.errors import FileError, ParameterError
from tests.files.samples import make_las, write_file

TABLE = """x,y,class,speed [kn],ship type,flag
0,0,2,1.5,cargo,1
1,0,6,,tug,0
2,5,2,12,,1
3,5,9007199254740993,-3,cargo,0
"""


@pytest.fixture
def table_path(tmp_path):
    write_file(tmp_path / "a.csv", TABLE)
    return tmp_path / "a.csv"


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x > 0 and y < 5", [1]),
        ("X>0 & Y<5", [1]),
        ("x = 0 OR x == 1 AND y <> 0", [0]),
        ("(x == 0 or x == 1) and not y != 0", [0, 1]),
        ("0 < x <= 2", [1, 2]),
        ("class == 2", [0, 2]),
        ("class == 9007199254740992", []),
        ("class in (6, 2)", [0, 1, 2]),
        ("class not in [2]", [1, 3]),
        ("speed < 2", [0, 3]),
        ("not speed < 2", [2]),
        ("speed < 2 or x == 1", [0, 1, 3]),
        ("speed != -3e0", [0, 2]),
        ("speed is null", [1]),
        ("`ship type` is not null", [0, 1, 3]),
        ("`ship type` != 'cargo'", [1]),
        ('"tug" == `ship type`', [1]),
        ("`ship type` in ('tug', 'cargo')", [0, 1, 3]),
        ("y - x * 2 > -x + 1", [2, 3]),
        ("(x + 1) % 2 == 0", [1, 3]),
        ("x / y < 1", [2, 3]),
        ("flag", [0, 2]),
        ("flag == false", [1, 3]),
        ("1 < 2", [0, 1, 2, 3]),
    ],
)
def test_conditions_select_rows(table_path, condition, expected):
    assert read_points(table_path, where=condition).row_indices.tolist() == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("", "a column or a value at its end"),
        ("x > 1 y", r"character 7 \(y\)"),
        ("(x > 1", "'\\)' at its end"),
        ("x > 1,5", r"character 6 \(,\)"),
        ("__import__('os').getcwd()", r"character 11 \(\(\)"),
        ("(" * 1000 + "x", "levels of nesting"),
    ],
    ids=range(6),
)
def test_a_syntax_error_names_its_position(table_path, condition, message):
    with pytest.raises(ParameterError, match=message):
        read_points(table_path, where=condition)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("depth > 1", "no column 'depth'"),
        ("`ship type` > 1", "not a number"),
        ('"x" > 1', "backticks"),
    ],
)
def test_a_wrong_column_is_rejected(table_path, condition, message):
    with pytest.raises(FileError, match=message):
        read_points(table_path, where=condition)


def test_times_are_compared_as_times(cli):
    rows = "0,0,31/01/2024,2024-01-01T01:00+02:00\n0,0,01/02/2024,2024-01-01T00:00Z\n0,0,,\n"
    write_file("a.csv", f"x,y,day,time\n{rows}")
    assert cli.compute_labels("a.csv --where \"day < '2024-02-01'\"") == [-1, -2, -2]
    assert cli.compute_labels("a.csv --where \"'2024-01-01 00:00Z' <= time\"") == [-2, -1, -2]
    for condition in ("time > '2024-01-01'", "day > '12:00'", "x > '2024-01-01'"):
        assert "--where must compare" in cli.run_failing_command(f'a.csv --where "{condition}"')


def test_the_other_rows_are_written_as_not_clustered(cli):
    las = make_las()
    las.intensity = np.array([40_000, 40_000, 0, 40_000, 100])
    las.write("a.las")
    assert cli.compute_labels("a.las --where 'intensity + intensity > 70000'") == [0, 0, -2, -1, -2]
    result = cli.run_command("cluster a.las --eps 1 --where 'z > 99' -o b.csv")
    assert "--where matches no row" in result.stderr
    assert Path("b.csv").read_text().count(",-2\n") == 5


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("is_valid", [0]),
        ("is_valid == false", [1]),
        ("not is_valid", [1]),
        ("name == 'O''Neil'", [0]),
        ("name == '2024-05-01 ferry'", [1]),
        ("name != '12:30 bus'", [0, 1]),
    ],
)
def test_text_that_resembles_other_types(tmp_path, condition, expected):
    rows = "0,0,True,O'Neil\n0,0,FALSE,2024-05-01 ferry\n0,0,,12:30 bus\n"
    write_file(tmp_path / "a.csv", f"x,y,is_valid,name\n{rows}")
    assert read_points(tmp_path / "a.csv", where=condition).row_indices.tolist() == expected


@pytest.mark.parametrize(
    ("name", "condition"),
    [
        ("a.las", "classification != 'ground'"),
        ("a.parquet", "x != '0.10'"),
        ("a.parquet", "flag != 'true'"),
        ("a.parquet", "day != '31/01/2024'"),
    ],
)
def test_text_is_not_compared_with_another_type(tmp_path, name, condition):
    make_las().write(tmp_path / "a.las")
    table = pa.table({"x": [0.1], "y": [0], "flag": [True], "day": [date(2024, 1, 31)]})
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(FileError, match="without quotes"):
        read_points(tmp_path / name, where=condition)


def test_a_mask_is_not_a_condition(table_path):
    with pytest.raises(ParameterError, match="where must be a string"):
        read_points(table_path, where=np.ones(4, bool))
