"""PTS, ASC and molecular XYZ."""

import gzip
from pathlib import Path

import pytest

from dbscan_gpu import read_points
from tests.files.samples import LABELS, POINTS, write_file

NEXT_LABELS = [2, 2, -1, 3, 3]


def format_rows(template, labels=None):
    ends = [""] * 5 if labels is None else [f" {label}" for label in labels]
    return "".join(
        template.format(*point) + f"{end}\n" for point, end in zip(POINTS, ends, strict=True)
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("comment", ["", "water, step 3", "1 2 3", "Atoms. Timestep: 0"])
@pytest.mark.parametrize("element", ["Si", "8"])
def test_each_frame_is_a_group_and_keeps_its_lines(cli, element, comment, newline):
    def format_frames(*labels):
        frames = (
            f"5\n{comment}\n" + format_rows(f"  {element}\t{{}}  {{}} {{}}", each)
            for each in labels
        )
        return "".join(frames).replace("\n", newline).encode()

    write_file("a.xyz", format_frames(None, None) + newline.encode())
    cli.run_cluster("a.xyz -o b.xyz")
    assert Path("b.xyz").read_bytes() == format_frames(LABELS, NEXT_LABELS)


def test_extended_xyz_declares_and_replaces_its_labels(cli):
    def format_frame(properties, labels=None):
        comment = f'step=1 Properties=id:I:1:pos:R:3:note:S:1{properties} pbc="F F F"'
        return f"5\n{comment}\n" + format_rows('7 {} {} {} "a b"', labels)

    write_file("a.extxyz.gz", gzip.compress(format_frame("").encode()))
    cli.run_cluster("a.extxyz.gz -o b.xyz")
    assert Path("b.xyz").read_text() == format_frame(":ClusterID:I:1", LABELS)
    cli.run_cluster("b.xyz -o b.xyz --overwrite --eps 50")
    assert Path("b.xyz").read_text() == format_frame(":ClusterID:I:1", [0] * 5)
    assert read_points("b.xyz")["note"].tolist() == ["a b"] * 5


def test_a_trajectory_combines_with_other_options(cli):
    write_file("a.xyz", ("5\n\n" + format_rows("H {} {} {}").replace("H", "O", 1)) * 2)
    assert cli.compute_labels("a.xyz --groups element") == [-1, -1, -1, 0, 0, -1, -1, -1, 1, 1]
    assert cli.compute_labels("a.xyz --where \"frame == 1 and element != 'O'\"") == [-2] * 6 + [
        -1,
        -1,
        0,
        0,
    ]
    cli.run_cluster("a.xyz -o b.csv --split parts")
    assert (
        Path("b.csv").read_text().startswith("element,x,y,z,frame,ClusterID\nO,0.0,0.0,0.0,0,0\n")
    )
    assert Path("parts/cluster_3.xyz").read_text() == "2\n\nH 9.0 9.0 9.0 3\nH 9.0 9.5 9.0 3\n"
    assert read_points("a.xyz").groups.tolist() == [0] * 5 + [1] * 5
    assert "for one frame" in cli.run_command("eps a.xyz").stderr
    assert "it is a trajectory" in cli.run_failing_command("a.xyz parts/cluster_3.xyz")


@pytest.mark.parametrize(
    ("count", "message"),
    [(4, "line 7 should be the point count"), (13, "declares 13 points"), (12, "row 6 has 1 cell")],
)
def test_a_wrong_count_is_rejected(cli, count, message):
    rows = format_rows("H {} {} {}")
    write_file("a.xyz", f"{count}\nfirst\n{rows}5\nsecond\n{rows}")
    assert message in cli.run_failing_command("a.xyz")


@pytest.mark.parametrize("scan_count", [1, 2])
def test_the_scans_of_pts_are_one_cloud(cli, scan_count):
    template = "{} {} {} -1035 97 59 38"
    labels = LABELS if scan_count == 1 else [0, 0, 1, 2, 2]
    write_file("a.pts", ("5\n" + format_rows(template)) * scan_count)
    cli.run_cluster("a.pts -o b.pts --where 'intensity < 0 and red == 97'")
    assert Path("b.pts").read_text() == ("5\n" + format_rows(template, labels)) * scan_count
    write_file("a.pts", Path("a.pts").read_text().removesuffix("9.0 9.5 9.0 -1035 97 59 38\n"))
    assert "declares 5 points" in cli.run_failing_command("a.pts")


@pytest.mark.parametrize(
    ("count_line", "scan_count", "separator"),
    [("", 1, " "), ("5\n", 1, ","), ("5\n", 1, " "), ("5\n", 2, " ")],
)
@pytest.mark.parametrize("column_count", [3, 4, 5, 6, 7])
def test_a_label_renames_no_column_of_pts(cli, column_count, count_line, scan_count, separator):
    template = separator.join(["{}", "{}", "{}", "97", "59", "38", "11"][:column_count])
    write_file("a.pts", (count_line + format_rows(template)) * scan_count)
    labels = cli.compute_labels("a.pts")
    cli.run_cluster("a.pts -o b.pts")
    original, copy = read_points("a.pts"), read_points("b.pts")
    assert all(copy[name].tolist() == original[name].tolist() for name in original.field_names)
    label_name = f"column{column_count + 1}" if column_count in (4, 7) else "ClusterID"
    assert set(copy.field_names) == {*original.field_names, label_name}
    assert copy[label_name].tolist() == labels
    if label_name == "ClusterID":
        cli.run_cluster("b.pts -o c.pts --overwrite")
        assert Path("c.pts").read_text() == Path("b.pts").read_text()


@pytest.mark.parametrize("extra_cells", ["", " 97", " 97 59 38 11 1"])
def test_scans_with_different_columns_get_one_label_field(cli, extra_cells):
    scans = (format_rows("{} {} {}" + cells) for cells in (extra_cells, " 97 59 38 11"))
    write_file("a.pts", "".join(f"5\n{rows}" for rows in scans))
    cli.run_cluster("a.pts -o b.pts")
    copy = read_points("b.pts")
    assert set(copy.field_names) == {*read_points("a.pts").field_names, "ClusterID"}
    assert copy["ClusterID"].tolist() == [0, 0, 1, 2, 2] * 2


def test_a_table_of_named_points_below_a_count_is_not_a_molecule(cli):
    write_file("a.xyz", "5\n" + format_rows("P1 {} {} {}"))
    assert cli.compute_labels("a.xyz --columns 2-4") == LABELS


def test_asc_is_points_unless_it_is_a_raster(cli):
    write_file("a.asc", format_rows("{},{},{},255"))
    assert cli.compute_labels("a.asc") == LABELS
    write_file("a.asc", "ncols 3\nnrows 5\nxllcorner 0\ncellsize 1\n" + format_rows("{} {} {}"))
    assert "raster" in cli.run_failing_command("a.asc")


def test_public_samples(cli, shared_data):
    assert cli.run_cluster(shared_data / "samples" / "leica_test.pts")["points"] == 19
    path = shared_data / "samples" / "molecule_extended.xyz"
    cli.run_cluster(path, "--eps 1.7 -o b.xyz")
    original, copy = read_points(path), read_points("b.xyz")
    assert copy["frame"].tolist() == [0] * 192 + [1] * 62 + [2] * 8
    assert copy.points[-7].tolist() == [6.36675564764, 4.85010662243, 11.930640269]
    assert set(copy.field_names) == {*original.field_names, "ClusterID"}
    assert all(copy[name].tolist() == original[name].tolist() for name in original.field_names)


def test_several_scans_with_carriage_returns(cli):
    write_file("a.pts", b"2\r0 0 0\r0 0 1\r1\r5 5 5\r")
    cli.run_cluster("a.pts -o b.pts")
    header = b"//x y z ClusterID"
    assert Path("b.pts").read_bytes() == b"2\r%b\r0 0 0 0\r0 0 1 0\r1\r%b\r5 5 5 -1\r" % (
        header,
        header,
    )


def test_a_comment_of_four_numbers_is_not_an_atom(cli):
    write_file("a.xyz", "5\n0 10.0 10.0 10.0\n" + format_rows("O {} {} {}"))
    assert cli.compute_labels("a.xyz") == LABELS
