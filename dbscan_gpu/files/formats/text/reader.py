"""Read CSV, TSV, XYZ, PTS, ASC and TXT, gzipped or not, through PyArrow."""

import re
from pathlib import Path

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Cloud, ParseOptions
from dbscan_gpu.files.formats.text import blocks
from dbscan_gpu.files.formats.text.cells import read_cells, read_content
from dbscan_gpu.files.formats.text.cloud import TextCloud
from dbscan_gpu.files.formats.text.layout import find_layout
from dbscan_gpu.files.formats.text.row_count import check_row_count
from dbscan_gpu.files.suffixes import MOLECULAR_SUFFIXES

ESRI_GRID = re.compile(rb"\s*ncols\s+\d+\s+nrows\s", re.IGNORECASE)
COUNT_LINE_SIZE = 256


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    content = read_content(path, parse_options)
    if ESRI_GRID.match(content):
        raise FileError(path, "it is an ESRI ASCII raster, not points; convert it to XYZ")
    if _can_be_molecular(parse_options) and blocks.is_molecular(content):
        return blocks.read_blocks(path, content, parse_options, has_comments=True)
    if str(parse_options.suffix).startswith(".pts") and blocks.has_several_blocks(
        content, has_comments=False
    ):
        return blocks.read_blocks(path, content, parse_options, has_comments=False)
    layout = find_layout(path, content, parse_options)
    cells = read_cells(path, content, layout)
    check_row_count(path, content, layout, cells)
    return TextCloud(path, content, cells, layout, parse_options)


def is_trajectory(path: Path, parse_options: ParseOptions) -> bool:
    """Whether a file is molecular XYZ with several frames."""
    if not _can_be_molecular(parse_options):
        return False
    start = read_content(path, parse_options, COUNT_LINE_SIZE)
    if not blocks.COUNT_LINE.match(blocks.normalize_newlines(start)):
        return False
    content = read_content(path, parse_options)
    return blocks.is_molecular(content) and blocks.has_several_blocks(content, has_comments=True)


def _can_be_molecular(parse_options: ParseOptions) -> bool:
    return str(parse_options.suffix).startswith(MOLECULAR_SUFFIXES) and not parse_options.header
