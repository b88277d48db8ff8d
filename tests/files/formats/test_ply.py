import struct
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from plyfile import PlyData, PlyElement

from tests.files.samples import LABELS, POINTS, build_ply_header, write_file


def make_mesh(**ply_options):
    vertices = np.rec.fromarrays(POINTS.T, dtype=[(name, "f4") for name in "xyz"])
    faces = np.array([([0, 1, 2], 7), ([4, 3, 1], 8)], [("vertex_indices", "O"), ("flag", "u1")])
    edges = np.array([(2, 3), (3, 4)], [("vertex1", "i4"), ("vertex2", "i4")])
    elements = [
        PlyElement.describe(faces, "face"),
        PlyElement.describe(vertices, "vertex", comments=["in metres"]),
        PlyElement.describe(edges, "edge"),
    ]
    return PlyData(elements, comments=["TextureFile a.png"], obj_info=["scanner 3"], **ply_options)


@pytest.mark.parametrize("ply_options", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
def test_mesh_keeps_its_header_and_faces(cli, ply_options):
    mesh = make_mesh(**ply_options)
    mesh.write("in.ply")
    cli.run_cluster("in.ply -o out.ply")
    output = PlyData.read("out.ply")
    assert output.header.replace("property int ClusterID\n", "") == mesh.header
    assert output["vertex"].data.tolist() == [(*p, k) for p, k in zip(POINTS, LABELS, strict=True)]
    assert [face.tolist() for face in output["face"]["vertex_indices"]] == [[0, 1, 2], [4, 3, 1]]


def test_dropping_vertices_renumbers_faces_and_edges(cli):
    make_mesh().write("in.ply")
    cli.run_cluster("in.ply -o out.ply --drop-noise")
    output = PlyData.read("out.ply")
    assert [(face.tolist(), flag) for face, flag in output["face"].data] == [([3, 2, 1], 8)]
    assert output["edge"].data.tolist() == [(2, 3)]


def test_an_ascii_face_may_have_one_value_for_each_property(cli):
    declarations = "element face 2\nproperty list uchar int vertex_indices\n"
    header = build_ply_header("ascii", "x y z", 3, declarations)
    write_file("in.ply", header + "0 0 0\n0 0 1\n0 1 0\n3 0 1 2\n1 2\n")
    cli.run_cluster("in.ply -o out.ply")
    faces = PlyData.read("out.ply")["face"]["vertex_indices"]
    assert [face.tolist() for face in faces] == [[0, 1, 2], [2]]


@pytest.mark.parametrize("lengths", [(3, 3, 3), (3, 4, 2), (4, 3, 3), (0, 0, 0), ()])
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_faces_of_equal_or_mixed_lengths_are_kept(cli, encoding, lengths):
    faces = [[row, 1, 3, 4][:length] for row, length in enumerate(lengths)]
    declarations = (
        f"element face {len(faces)}\nproperty uchar flag\nproperty list uchar float texcoord\n"
        "property list ushort int vertex_indices\nelement edge 0\nproperty int vertex1\n"
    )
    rows = [("3f", *point) for point in POINTS]
    rows += [(f"BB2fH{len(face)}i", 7, 2, 0.5, 0.25, len(face), *face) for face in faces]
    order = ">" if "big" in encoding else "<"
    body = b"".join(
        f"{' '.join(map(str, values))}\n".encode()
        if encoding == "ascii"
        else struct.pack(order + layout, *values)
        for layout, *values in rows
    )
    write_file("in.ply", build_ply_header(encoding, "x y z", 5, declarations).encode() + body)
    subset = [[index - (index > 2) for index in face] for face in faces if face and 2 not in face]
    for option, expected in (("", faces), ("--drop-noise", subset)):
        cli.run_cluster("in.ply -o out.ply --overwrite", option)
        actual = PlyData.read("out.ply", mmap=False)["face"].data
        assert [(flag, *uv, face.tolist()) for flag, uv, face in actual] == [
            (7, 0.5, 0.25, face) for face in expected
        ]
    if faces:
        write_file("in.ply", Path("in.ply").read_bytes()[:-2])
        assert "in.ply: " in cli.run_failing_command("in.ply")


def test_vertex_list_converts_to_parquet_but_not_to_csv(cli):
    vertices = np.array([(0, 0, [1]), (0, 1, [2, 3])], [("x", "f4"), ("y", "f4"), ("views", "O")])
    PlyData([PlyElement.describe(vertices, "vertex")], byte_order=">").write("in.ply")
    cli.run_cluster("in.ply -o out.parquet")
    assert pq.read_table("out.parquet")["views"].to_pylist() == [[1], [2, 3]]
    assert "cannot store the field 'views'" in cli.run_failing_command("in.ply -o out.csv")


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize("count", [1, 3, 9_000_000_000])
def test_wrong_vertex_count_is_rejected(cli, encoding, count):
    header = f"ply\nformat {encoding} 1.0\nelement vertex {count}\n"
    header += "property float x\nproperty float y\nend_header\n"
    body = b"1 2\n3 4\n" if encoding == "ascii" else struct.pack("<4f", 1, 2, 3, 4)
    write_file("in.ply", header.encode() + body)
    assert "truncated" in cli.run_failing_command("in.ply")


def test_conversion_keeps_every_representable_number(cli):
    write_file("t.csv", "x,y,id,time,gap\n0.10,0,7,4000000000000,\n0.5,0,8,1,2.50\n")
    cli.run_cluster("t.csv -o out.ply")
    vertices = PlyData.read("out.ply")["vertex"].data
    assert vertices[1].tolist() == (0.5, 0, 8, 1, 2.5, 0)
    assert vertices["time"][0] == 4e12
    assert np.isnan(vertices["gap"][0])


@pytest.mark.parametrize(
    ("name", "cell"), [("n", "oak"), ("n", "007"), ("n", 2**53 + 1), ("a b", 1), ("höhe", 1)]
)
def test_unrepresentable_field_is_rejected_by_name(cli, name, cell):
    write_file("t.csv", f"x,y,{name}\n0,0,{cell}\n")
    assert f"cannot store the field '{name}'" in cli.run_failing_command("t.csv -o out.ply")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_undeclared_ascii_lines_are_rejected(cli, newline):
    make_mesh(text=True).write("in.ply")
    content = Path("in.ply").read_bytes().replace(b"\r", b"")
    write_file("in.ply", (content + b"\n").replace(b"\n", newline))
    assert cli.compute_labels("in.ply") == LABELS
    write_file("in.ply", (content + b"0 1\n").replace(b"\n", newline))
    assert "more data than that" in cli.run_failing_command("in.ply")


def test_ascii_mesh_keeps_the_digits_of_lists_and_faces(cli):
    extra_declarations = "property list uchar float uv\nelement face 2\nproperty float quality\n"
    header = build_ply_header(
        "ascii", "x y", 3, extra_declarations + "property list uchar int vertex_indices\n"
    )
    vertices = "0 5402000.1 0\n0 5402000.21 1 0.123456789\n0 5402000.22 2 1 2\n"
    write_file("in.ply", header + vertices + "1.10 2 0 1\n0.123456789 2 2 1\n")
    cli.run_cluster("in.ply --eps 0.05 --drop-noise -o out.ply")
    expected = "0 5402000.21 1 0.123456789 0\n0 5402000.22 2 1 2 0\n0.123456789 2 1 0\n"
    assert Path("out.ply").read_text().split("end_header\n")[1] == expected


def test_ascii_tiles_with_different_digits_share_a_file(cli):
    write_file("a.ply", build_ply_header("ascii", "x y", 1) + "0.1 0\n")
    write_file("b.ply", build_ply_header("ascii", "x y", 1) + "0.123456789 0\n")
    cli.run_cluster("a.ply b.ply --split parts --format csv")
    assert Path("parts/cluster_0.csv").read_text().split()[1:] == ["0.1,0,0", "0.123456789,0,0"]


@pytest.mark.parametrize("is_ascii", [False, True])
def test_split_gives_each_cluster_the_faces_within_it(cli, is_ascii):
    random = np.random.default_rng(0)
    labels = np.r_[0:3, random.integers(3, size=27)]
    vertices = np.rec.fromarrays([labels * 9.0, np.zeros(30)], names="x,y")
    face_vertices = [random.integers(30, size=random.integers(1, 4)).tolist() for _ in range(200)]
    faces = np.array([(face,) for face in face_vertices], [("vertex_indices", "O")])
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, text=is_ascii).write("in.ply")
    cli.run_cluster("in.ply --split parts")
    for label in range(3):
        members = np.flatnonzero(labels == label)
        actual = PlyData.read(f"parts/cluster_{label}.ply")["face"]["vertex_indices"]
        expected = [face for face in face_vertices if (labels[face] == label).all()]
        assert [members[face].tolist() for face in actual] == expected


def test_scalars_beside_a_big_endian_list_keep_their_values(cli):
    header = build_ply_header("binary_big_endian", "x y", 1, "property list uchar int views\n")
    write_file("in.ply", header.encode() + struct.pack(">ffBi", 1.5, 2.5, 1, 7))
    cli.run_cluster("in.ply -o out.ply")
    [(x, y, views, label)] = PlyData.read("out.ply")["vertex"].data
    assert (x, y, views.tolist(), label) == (1.5, 2.5, [7], -1)


def test_edges_with_unknown_properties_cannot_be_subset(cli):
    header = build_ply_header(
        "ascii", "x y", 3, "element edge 1\nproperty int from\nproperty int to\n"
    )
    write_file("in.ply", f"{header}9 9\n0 0\n0 1\n1 2\n")
    assert "'edge' cannot be renumbered" in cli.run_failing_command(
        "in.ply --drop-noise -o out.ply"
    )


@pytest.mark.parametrize("vertex", [-1, 2])
def test_face_with_a_missing_vertex_is_rejected(cli, vertex):
    header = build_ply_header(
        "ascii", "x y", 2, "element face 1\nproperty list uchar int vertex_index\n"
    )
    write_file("in.ply", f"{header}0 0\n0 1\n2 0 {vertex}\n")
    assert f"refers to vertex {vertex}" in cli.run_failing_command("in.ply --split parts")


@pytest.mark.parametrize(
    ("declaration", "rows", "is_rejected"),
    [
        ("material 1\nproperty uchar red", ["1", "2"], True),
        ("material 1\nproperty uchar red", ["1", "1"], False),
        ("tristrips 1\nproperty list int int vertex_indices", [None, "1 0"], True),
        ("camera 1\nproperty int viewportx", ["1", "2"], False),
    ],
)
def test_split_does_not_drop_the_elements_of_later_files(cli, declaration, rows, is_rejected):
    for name, row in zip(["a.ply", "b.ply"], rows, strict=True):
        header = build_ply_header("ascii", "x y", 1, f"element {declaration}\n" if row else "")
        write_file(name, f"{header}0 0\n{row or ''}\n")
    if is_rejected:
        assert "cannot share" in cli.run_failing_command("a.ply b.ply --split parts")
    else:
        cli.run_cluster("a.ply b.ply --split parts")
        assert PlyData.read("parts/cluster_0.ply")["vertex"].count == 2
