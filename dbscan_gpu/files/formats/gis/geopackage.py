"""GeoPackage. GDAL reads and creates layers; SQLite adds the labels to a copy of the whole file."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions, RowSelector, RowWriter
from dbscan_gpu.files.crs import Crs
from dbscan_gpu.files.formats.datasets import select_dataset
from dbscan_gpu.files.formats.gis import geopackage_crs, ogr
from dbscan_gpu.files.formats.gis.layers import convert_to_layer

ROWS_PER_UPDATE = 65_536
LIST_LAYERS = """
    SELECT table_name, upper(geometry_type_name) FROM gpkg_contents
    LEFT JOIN gpkg_geometry_columns USING (table_name) WHERE data_type IN ('features', 'attributes')
"""


class LayerSource(NamedTuple):
    gdal_name: str
    name: str
    column_names: list[str]
    primary_key: str | None
    hidden_crs: Crs | None
    """The layer's CRS, if it names files, so that the source `gdal_name` has a placeholder."""


class GeoPackageCloud(ogr.LayerCloud):
    primary_key: str | None = None
    """None for a view, which cannot gain a column."""


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    with _open_layer(path, parse_options) as layer:
        cloud = ogr.read_layer(
            GeoPackageCloud, path, layer.gdal_name, layer.name, layer.column_names, IMMUTABLE="YES"
        )
    cloud.primary_key, cloud.crs = layer.primary_key, layer.hidden_crs or cloud.crs
    return cloud


def read_geometry_crs(path: Path, parse_options: ParseOptions) -> Crs | None:
    with _open_layer(path, parse_options) as layer:
        return layer.hidden_crs or ogr.read_layer_crs(layer.gdal_name, layer.name, IMMUTABLE="YES")


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    check_closed(path)
    source = cloud if isinstance(cloud, GeoPackageCloud) and cloud.primary_key else None
    if source and source.is_label(str(source.primary_key)):
        raise FileError(path, f"'{source.primary_key}' is the primary key; change --label-field")
    if (
        isinstance(cloud, GeoPackageCloud)
        and not source
        and path.exists()
        and path.samefile(cloud.path)
    ):
        raise FileError(path, f"the view '{cloud.layer_name}' cannot be labelled in place")
    get_layer_writer = cache(lambda: _create_layer_writer(cloud, path))
    if source is None:
        get_layer_writer()

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        if source and isinstance(rows, slice):
            _copy_with_labels(source, stream, labels)
        else:
            get_layer_writer()(stream, rows, labels)

    return write_rows


@contextmanager
def _open_layer(path: Path, parse_options: ParseOptions) -> Iterator[LayerSource]:
    """The layer to read, in a source from which GDAL opens no other file."""
    check_closed(path)
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
        _check_virtual_tables(path, database)
        layer_name = _select_layer(path, database, parse_options)
        column_names, primary_key = _list_columns(database, layer_name)
        definitions = geopackage_crs.find_definitions_with_files(database)
        crs = geopackage_crs.parse_layer_crs(database, layer_name, definitions)
    with ExitStack() as cleanup:
        if definitions:
            directory = cleanup.enter_context(TemporaryDirectory())
            path = shutil.copyfile(path, Path(directory, "layers.gpkg"))
            geopackage_crs.hide_definitions(path, definitions)
        yield LayerSource(_build_gdal_name(path), layer_name, column_names, primary_key, crs)


def _check_virtual_tables(path: Path, database: sqlite3.Connection) -> None:
    """GDAL has modules, such as VirtualText, that read other files. Python's SQLite lacks them."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND NOT coalesce(rootpage, 0)"
    for (name,) in database.execute(query).fetchall():
        try:
            database.execute(f"SELECT 1 FROM {_quote_name(name)} LIMIT 0")
        except sqlite3.OperationalError as error:
            cause = f"its virtual table '{name}' could read other files ({error})"
            raise FileError(path, f"{cause}; export the layer to a new GeoPackage") from error


def _select_layer(path: Path, database: sqlite3.Connection, parse_options: ParseOptions) -> str:
    layers = dict(database.execute(LIST_LAYERS).fetchall())
    point_layers = [name for name in layers if layers[name] in ("POINT", "MULTIPOINT")]
    candidates = point_layers or [name for name in layers if layers[name]] or list(layers)
    return select_dataset(path, parse_options.dataset, list(layers), candidates, "layer")


def _list_columns(database: sqlite3.Connection, layer_name: str) -> tuple[list[str], str | None]:
    """The names of a layer's columns, and of its integer primary key if it has one."""
    query = "SELECT name, pk AND upper(type) = 'INTEGER' FROM pragma_table_info(?)"
    columns = database.execute(query, [layer_name]).fetchall()
    keys = [name for name, is_key in columns if is_key]
    return [name for name, _ in columns], keys[0] if len(keys) == 1 else None


def check_closed(path: Path) -> None:
    """A journal has changes that the file lacks, and SQLite would apply it to a replacement."""
    for suffix in ("-wal", "-journal"):
        journal = Path(f"{path.resolve()}{suffix}")
        if journal.exists() and journal.stat().st_size:
            raise FileError(
                path,
                f"{journal.name} has unsaved changes; close the file in QGIS or other programs",
            )


def is_valid_layer_name(name: str) -> bool:
    """Whether GDAL accepts `name`."""
    return name[0].isalnum() and not name.lower().startswith(("gpkg", "sqlite_"))


def _build_gdal_name(path: Path) -> str:
    """The prefix selects the driver, and stops pyogrio from parsing the path as a URL."""
    escaped = str(path.resolve()).replace("\\", "\\\\").replace('"', '\\"')
    return f'GPKG:"{escaped}"'


def _quote_name(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _copy_with_labels(cloud: GeoPackageCloud, stream: BinaryIO, labels: Array) -> None:
    with cloud.path.open("rb") as source:
        shutil.copyfileobj(source, stream)
    stream.flush()
    table, key, label = map(
        _quote_name, (str(cloud.layer_name), str(cloud.primary_key), cloud.label_field)
    )
    with closing(sqlite3.connect(stream.name)) as database:
        # The spatial index's triggers call functions that only GIS programs define.
        database.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        for name in filter(cloud.is_label, cloud.names):
            database.execute(f"ALTER TABLE {table} DROP COLUMN {_quote_name(name)}")
        database.execute(f"ALTER TABLE {table} ADD COLUMN {label} MEDIUMINT")
        for start in range(0, len(labels), ROWS_PER_UPDATE):
            rows = slice(start, start + ROWS_PER_UPDATE)
            pairs = zip(labels[rows].tolist(), cloud.feature_ids[rows].tolist(), strict=True)
            database.executemany(f"UPDATE {table} SET {label} = ? WHERE {key} = ?", pairs)
        database.commit()


def _create_layer_writer(cloud: Cloud, path: Path) -> RowWriter:
    """The writer of a new file with one layer."""
    layer = convert_to_layer(cloud, path)
    taken_names = {name.casefold() for name in (*layer.attributes.column_names, cloud.label_field)}
    key, geometry_name = "fid", "geom"
    while {key, geometry_name} & taken_names:
        key, geometry_name = (name + "_" * (name in taken_names) for name in (key, geometry_name))
    layer_name = cloud.path.name.partition(".")[0] or "points"
    if isinstance(cloud, GeoPackageCloud):
        layer_name = str(cloud.layer_name)
        if cloud.primary_key and len(cloud.feature_ids) == len(cloud):  # Not several files.
            key = cloud.primary_key
    elif not is_valid_layer_name(layer_name):
        layer_name = "points"
    write_layer = ogr.create_layer_writer(layer, cloud.label_field, path)
    options = {"FID": key, "GEOMETRY_NAME": geometry_name}

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        buffer = BytesIO()
        write_layer(buffer, rows, labels, driver="GPKG", layer=layer_name, layer_options=options)
        stream.write(geopackage_crs.replace_placeholder(buffer.getbuffer(), layer.crs))

    return write_rows
