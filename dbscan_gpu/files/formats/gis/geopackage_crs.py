"""The CRS definitions of a GeoPackage that name files, such as datum grids.

GDAL would try to open those files, also in the working directory. It therefore reads and writes a
placeholder, and SQLite reads and writes the definition.
"""

import sqlite3
from collections.abc import Buffer, Iterable, Mapping
from contextlib import closing
from pathlib import Path

from dbscan_gpu.files.crs import FILE_REFERENCE, Crs, parse_crs
from dbscan_gpu.files.formats.gis.ogr import PLACEHOLDER_NAME, PLACEHOLDER_WKT

# WKT 2 is in an extension's column, and takes priority.
DEFINITION_COLUMNS = ("definition_12_063", "definition")


def find_definitions_with_files(database: sqlite3.Connection) -> dict[int, list[str]]:
    """By `srs_id`, the definitions of each CRS that names a file, in order of priority."""
    columns = (f"CAST({name} AS BLOB)" for name in _list_definition_columns(database))
    rows = database.execute(f"SELECT srs_id, {', '.join(columns)} FROM gpkg_spatial_ref_sys")
    definitions = (
        (srs_id, [cell.decode(errors="replace") for cell in cells if cell])
        for srs_id, *cells in rows
    )
    return {
        srs_id: texts for srs_id, texts in definitions if any(map(FILE_REFERENCE.search, texts))
    }


def parse_layer_crs(
    database: sqlite3.Connection, layer_name: str, definitions: Mapping[int, list[str]]
) -> Crs | None:
    """The CRS of a layer, if it is among `definitions`."""
    query = "SELECT srs_id FROM gpkg_geometry_columns WHERE table_name = ?"
    srs_ids = [srs_id for (srs_id,) in database.execute(query, [layer_name])]
    texts = (text for srs_id in srs_ids for text in definitions.get(srs_id, ()))
    return next(filter(None, map(parse_crs, texts)), None)


def hide_definitions(path: Path, srs_ids: Iterable[int]) -> None:
    """Replace the definitions of `srs_ids` in the file `path`."""
    with closing(sqlite3.connect(path)) as database, database:
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
        for srs_id in srs_ids:
            for name in _list_definition_columns(database):
                statement = f"UPDATE gpkg_spatial_ref_sys SET {name} = ? WHERE srs_id IS ?"
                database.execute(statement, [PLACEHOLDER_WKT, srs_id])


def replace_placeholder(content: Buffer, crs: Crs | None) -> Buffer:
    """The GeoPackage `content`, which `ogr.write_table` wrote for `crs`, with its definition."""
    if crs is None or not crs.references_files:
        return content
    with closing(sqlite3.connect(":memory:", autocommit=True)) as database:
        database.deserialize(content)
        statement = (
            "UPDATE gpkg_spatial_ref_sys SET srs_name = ?, definition = ? WHERE srs_name = ?"
        )
        database.execute(statement, [crs.name, crs.format_wkt1("GDAL"), PLACEHOLDER_NAME])
        return database.serialize()


def _list_definition_columns(database: sqlite3.Connection) -> list[str]:
    query = "SELECT lower(name) FROM pragma_table_xinfo('gpkg_spatial_ref_sys')"
    names = {name for (name,) in database.execute(query)}
    return [name for name in DEFINITION_COLUMNS if name in names]
