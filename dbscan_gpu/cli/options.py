"""Options that several commands share, and their checks."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from dbscan_gpu.files.cloud import ParseOptions
    from dbscan_gpu.files.points import Selection

# From the LAS specification.
LAS_CLASSES = {
    "unclassified": (0, 1),
    "ground": (2,),
    "vegetation": (3, 4, 5),
    "building": (6,),
    "noise": (7, 18),
    "water": (9,),
}

Files = Annotated[
    list[Path],
    Argument(
        metavar="FILE",
        help="LAS, LAZ, COPC, E57, PLY, PCD, NPY, NPZ, raw .bin, HDF5, CSV, TSV, XYZ, PTS, ASC, "
        "TXT, Parquet, GeoPackage, GeoJSON, Shapefile or GPX. "
        "Several files are taken as one cloud.",
    ),
]
MinSamples = Annotated[
    int, Option(metavar="N", help="Neighbours, itself included, that make a point core.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="LIST",
        help="The coordinates: names, numbers from 1 and ranges, such as x,y or 2-5.  "
        "[default: x, y and z]",
    ),
]
Lat = Annotated[
    str | None, Option(metavar="COLUMN", help="Latitude in degrees; eps is then in metres.")
]
Lon = Annotated[str | None, Option(metavar="COLUMN", help="Longitude in degrees.")]
Weight = Annotated[
    str | None, Option(metavar="COLUMN", help="How many points each row counts for.")
]
Groups = Annotated[
    list[str] | None,
    Option(metavar="LIST", help="Cluster each combination of these columns' values on its own."),
]
ExcludeClass = Annotated[
    list[str] | None,
    Option(
        metavar="LIST",
        help=f"Leave out these classes: numbers, or {', '.join(LAS_CLASSES)}.",
    ),
]
Where = Annotated[
    str | None,
    Option(metavar="CONDITION", help="Cluster only such rows, as in 'z > 2 and intensity < 900'."),
]
Standardize = Annotated[
    bool, Option("--standardize", help="Scale each column to mean 0 and variance 1 first.")
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME", help="euclidean, manhattan, chebyshev, cosine, ...  [default: euclidean]"
    ),
]
Boxsize = Annotated[
    str | None,
    Option(metavar="L[,L...]", help="A periodic box: one side, or each. inf does not wrap."),
]
Decimal = Annotated[
    str | None, Option(metavar="CHAR", help="'.' or ',', for text in which 1,234 is ambiguous.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="For text whose first row could be names or a point."),
]
Fields = Annotated[
    str | None,
    Option(metavar="LIST", help="The float32 values of one point in a .bin, such as x,y,z,r,g,b."),
]
InputFormat = Annotated[
    str | None, Option(metavar="SUFFIX", help="The inputs' format.  [default: by their names]")
]
Dataset = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The HDF5 dataset or group, or the GIS layer, if there are several."
    ),
]
LabelField = Annotated[
    str,
    Option(metavar="NAME", help="The new field. CloudCompare needs the prefix scalar_ in a PLY."),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Jobs = Annotated[int | None, Option(metavar="N", help="CPU threads.  [default: every core]")]
Debug = Annotated[bool, Option("--debug", help="Show the debug log and full tracebacks on stderr.")]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


def parse_selection(
    *,
    columns: list[str] | None,
    lat: str | None,
    lon: str | None,
    metric: str | None,
    weight: str | None = None,
    groups: list[str] | None = None,
    exclude_class: list[str] | None = None,
    where: str | None = None,
    standardize: bool = False,
    boxsize: str | None = None,
) -> Selection:
    """The selected columns, rows and metric. Raises BadParameter if options conflict."""
    from dbscan_gpu.files.points import Selection
    from dbscan_gpu.files.where import parse_condition
    from dbscan_gpu.metrics.registry import LATLON, get_metric_spec
    from dbscan_gpu.metrics.spec import Geometry

    lat_lon = None
    if lat is not None or lon is not None:
        if lat is None or lon is None or lat == lon:
            raise BadParameter("--lat and --lon must both be given, and name two columns")
        if columns or (metric is not None and get_metric_spec(metric) is not LATLON):
            raise BadParameter("--lat and --lon replace --columns and --metric")
        lat_lon, metric = (lat, lon), LATLON.name
    geometry = None if metric is None else get_metric_spec(metric).geometry
    if standardize and (boxsize or geometry in (Geometry.SPHERE, Geometry.PRECOMPUTED)):
        raise BadParameter(
            f"--standardize cannot be used with {'--boxsize' if boxsize else metric}"
        )
    classes = [
        code
        for text in exclude_class or ()
        for name in text.split(",")
        for code in _parse_class(name)
    ]
    column_list, group_list = (",".join(values) if values else None for values in (columns, groups))
    return Selection(
        column_list,
        lat_lon,
        weight,
        group_list,
        tuple(classes),
        metric or "euclidean",
        allows_latlon=not (metric or standardize or boxsize),
        where=None if where is None else parse_condition(where),
    )


def build_parse_options(
    files: list[Path],
    decimal: str | None,
    header: bool | None,
    fields: str | None,
    input_format: str | None,
    dataset: str | None,
    label_field: str = "ClusterID",
) -> ParseOptions:
    from dbscan_gpu.files.cloud import ParseOptions, check_label_field
    from dbscan_gpu.files.suffixes import parse_suffix

    if decimal not in (None, ".", ","):
        raise BadParameter(f"--decimal must be . or , but is {decimal!r}")
    names = () if fields is None else tuple(name.strip() for name in fields.split(","))
    if "" in names or len(set(names)) < len(names):
        raise BadParameter(f"--fields must be distinct names such as x,y,z, but is {fields!r}")
    suffix = None if input_format is None else parse_suffix("--input-format", input_format)
    if names and not any((suffix or path.suffix.lower()) == ".bin" for path in files):
        raise BadParameter("--fields describes .bin files; choose coordinates with --columns")
    check_label_field("--label-field", label_field)
    return ParseOptions(decimal, header, names, suffix, dataset, label_field)


def parse_boxsize(boxsize: str | None) -> float | list[float] | None:
    """The `boxsize` argument of the library."""
    if boxsize is None:
        return None
    try:
        lengths = [float(length) for length in boxsize.lower().replace("none", "inf").split(",")]
    except ValueError:
        raise BadParameter(f"--boxsize must be numbers, but is {boxsize!r}") from None
    return lengths[0] if len(lengths) == 1 else lengths


def _parse_class(name: str) -> tuple[int, ...]:
    name = name.strip().lower()
    if not (name.isdecimal() or name in LAS_CLASSES):
        raise BadParameter(
            f"--exclude-class takes numbers or {', '.join(LAS_CLASSES)}, not {name!r}"
        )
    return LAS_CLASSES.get(name) or (int(name),)
