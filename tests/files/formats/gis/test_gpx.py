"""GPX."""

from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq

from tests.files.formats.gis.samples import build_gpx
from tests.files.samples import write_file


def test_gpx_gives_track_points_with_utc_times_and_extensions(cli):
    contents = [
        "<time>2020-01-01T02:00:00+02:00</time>",
        "<time>2020-01-01T00:00:01Z</time>"
        '<extensions><g:data xmlns:g="g"><g:power>250</g:power></g:data></extensions>',
    ]
    write_file("a.gpx", build_gpx([*contents, "", "", "<!-- <trkpt/> -->"]))
    cli.run_cluster("a.gpx -o b.parquet")
    table = pq.read_table("b.parquet").to_pydict()
    assert table["time"][:2] == [datetime(2020, 1, 1, 0, 0, second, 0, UTC) for second in (0, 1)]
    assert table["power"][1] == 250
    assert cli.run_cluster("a.gpx --dataset waypoints -o labelled/")["points"] == 1
    assert Path("labelled/a.gpkg").exists()
    write_file("b.gpx", build_gpx([""] * 5).replace('lat="60.0"', "", 1))
    assert cli.compute_labels("b.gpx") == [-2, -1, -1, 0, 0]
