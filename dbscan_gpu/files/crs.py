"""Coordinate reference systems, from LAS records, WKT, PROJJSON or an authority code."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pyproj import CRS
from pyproj.crs import CompoundCRS
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

# Record numbers from the LAS specification, and keys from GeoTIFF's.
WKT, GEO_KEYS, GEO_DOUBLES = 2112, 34735, 34736
MODEL_TYPE, PROJECTED_SYSTEM, PROJECTED_UNITS = 1024, 3072, 3076
VERTICAL_SYSTEM, VERTICAL_UNITS = 4096, 4099
PROJECTED, GEOGRAPHIC = 1, 2
WGS84 = "EPSG:4326"
EARTH_SEMI_MAJOR_METRES = 6_378_137
# As in EPSG:4326, urn:ogc:def:crs:OGC:1.3:CRS84 and http://www.opengis.net/def/crs/EPSG/0/4326.
AUTHORITY_CODE = re.compile(
    r"(?:urn:(?:x-)?ogc:def:crs:|https?://www\.opengis\.net/def/crs/)?(\w+)(?:[:/][\d.]*)?[:/](\w+)",
    re.IGNORECASE,
)
# PROJ parameters within JSON or WKT, by which PROJ would open a file.
PROJ_PARAMETER = re.compile(r'"(proj|init)":|init=')
# The grids and models that a definition names: in WKT 1, WKT 2, PROJJSON or a PROJ string.
FILE_REFERENCE = re.compile(
    r"""(?:PROJ4_GRIDS"|PARAMETERFILE\s*[\[(]\s*"(?:[^"]|"")*")\s*,\s*"(?P<wkt>(?:[^"]|"")*)
    |"value":\ "(?P<json>(?:[^"\\]|\\.)*)
    |(?:file|model|grids|init)\s*=\s*(?P<proj>""[^"]*|[^\s"]*)""",
    re.IGNORECASE | re.VERBOSE,
)


class Unit(NamedTuple):
    name: str
    metres: float


class Crs(NamedTuple):
    definition: tuple[bytes, ...]
    system: Any
    """A `pyproj.CRS`, or None if the definition is the file's own or cannot be parsed."""
    in_degrees: bool
    horizontal_unit: Unit | None
    vertical_unit: Unit | None
    unresolved_keys: tuple[int | None, ...] = ()
    """GeoTIFF's vertical system and units, where `system` does not express them."""

    @property
    def name(self) -> str:
        return "a custom CRS" if self.system is None else str(self.system.name)

    @property
    def wkt(self) -> str | None:
        return None if self.system is None else str(self.system.to_wkt())

    @property
    def references_files(self) -> bool:
        """Whether the definition names a grid or a model, which GDAL would try to open."""
        return bool(FILE_REFERENCE.search(self.wkt or ""))

    def format_wkt1(self, dialect: Literal["GDAL", "ESRI"]) -> str:
        """WKT 1, or WKT 2 for a `system` that WKT 1 cannot express."""
        try:
            return str(self.system.to_wkt(f"WKT1_{dialect}"))
        except CRSError:
            return str(self.wkt)

    @property
    def urn(self) -> str | None:
        authority = None if self.system is None else self.system.to_authority()
        return authority and "urn:ogc:def:crs:{}::{}".format(*authority)

    @property
    def is_latlon(self) -> bool:
        """Whether the coordinates are degrees on the Earth: not grads, nor on another planet."""
        return bool(
            self.system is not None
            and self.in_degrees
            and math.isclose(self.system.axis_info[0].unit_conversion_factor, math.pi / 180)
            and math.isclose(
                self.system.ellipsoid.semi_major_metre, EARTH_SEMI_MAJOR_METRES, rel_tol=0.01
            )
        )

    def matches(self, other: "Crs") -> bool:
        """Whether both define the same system, in any representation."""
        if self.definition == other.definition:
            return True
        if self.system is None or other.system is None:
            return False
        same_system = self.system.equals(other.system, ignore_axis_order=True)
        return bool(same_system) and self.unresolved_keys == other.unresolved_keys


def remove_file_paths(definition: str) -> str:
    """`definition` with base names for its grids, and without the files that parsing opens."""

    def remove_directories(match: re.Match[str]) -> str:
        names = match[str(match.lastgroup)]
        base_names = (re.split(r"[/\\]", name)[-1] for name in names.split(","))
        prefix = match[0].removesuffix(names)
        is_opened = prefix.lower().startswith(("file", "model"))
        return prefix if is_opened else prefix + ",".join(base_names)

    return FILE_REFERENCE.sub(remove_directories, definition)


def parse_crs(definition: str | dict[str, Any] | None) -> Crs | None:
    """The CRS that WKT, PROJJSON or an authority code defines; None for anything else.

    `CRS.from_user_input` would also accept a PROJ string, and open the files that it names.
    """
    text = json.dumps(definition) if isinstance(definition, dict) else (definition or "").strip()
    try:
        text = json.dumps(json.loads(text)) if text.startswith("{") else text  # Without escapes.
        text = remove_file_paths(text)
        if match := AUTHORITY_CODE.fullmatch(text):
            system = CRS.from_authority(match[1].upper(), match[2])
        elif PROJ_PARAMETER.search(text):
            return None
        elif text.startswith("{"):
            system = CRS.from_json(text)
        else:
            system = CRS.from_wkt(text)
    except (CRSError, ValueError):
        return None
    if system.name.lower().startswith("undefined"):  # GeoPackage's placeholders for no CRS.
        return None
    return Crs((text.encode(),), system, system.is_geographic, *_get_units(system))


def parse_las_crs(records: Sequence[Any]) -> Crs | None:
    """The CRS that a file's raw variable-length records define, if any."""
    from laspy.vlrs.known import vlr_factory

    records_by_id = {
        record.record_id: record
        for record in records
        if record.user_id == "LASF_Projection" and record.record_data.strip(b"\0")
    }
    parsed = {record_id: vlr_factory(record) for record_id, record in records_by_id.items()}
    keys = {key.id: key.value_offset for key in getattr(parsed.get(GEO_KEYS), "geo_keys", ())}
    if WKT not in records_by_id and not keys:
        return None
    if hasattr(parsed.get(WKT), "string"):
        parsed[WKT].string = remove_file_paths(parsed[WKT].string)
    system = None
    for record_id in (WKT, GEO_KEYS):
        if system is None and hasattr(parsed.get(record_id), "parse_crs"):
            with suppress(CRSError):
                system = parsed[record_id].parse_crs()
    # For a projection without an EPSG code, laspy gives the geographic system beneath it.
    is_projected = keys.get(MODEL_TYPE) == PROJECTED or (
        MODEL_TYPE not in keys and PROJECTED_SYSTEM in keys
    )
    if system is not None and system.is_geographic and is_projected:
        system = None
    horizontal_unit, vertical_unit = _get_units(system)
    horizontal_unit = _find_unit(keys.get(PROJECTED_UNITS)) or horizontal_unit
    unresolved_keys: tuple[int | None, ...] = ()
    if vertical_unit is None and keys.keys() & {VERTICAL_SYSTEM, VERTICAL_UNITS}:
        system, vertical_unit, unresolved_keys = _add_vertical_keys(system, keys)
    definition = (
        records_by_id[record_id].record_data
        for record_id in (WKT, GEO_KEYS, GEO_DOUBLES)
        if record_id in records_by_id
    )
    in_degrees = keys.get(MODEL_TYPE) == GEOGRAPHIC if system is None else system.is_geographic
    return Crs(
        tuple(definition), system, in_degrees, horizontal_unit, vertical_unit, unresolved_keys
    )


def _add_vertical_keys(
    system: Any, keys: dict[int, int]
) -> tuple[Any, Unit | None, tuple[int | None, ...]]:
    """`system` with GeoTIFF's vertical system, the unit of z, and the keys that did not fit."""
    declared_unit, vertical_system = _find_unit(keys.get(VERTICAL_UNITS)), None
    with suppress(CRSError):
        vertical_system = CRS.from_epsg(keys.get(VERTICAL_SYSTEM, 0))
    system_unit = _get_units(vertical_system)[1]
    # Files often pair a vertical system in metres with a units key in feet, which takes priority.
    unit = declared_unit or system_unit
    if system and vertical_system and unit and system_unit and unit.name == system_unit.name:
        with suppress(CRSError):
            name = f"{system.name} + {vertical_system.name}"
            return CompoundCRS(name, [system, vertical_system]), unit, ()
    return system, unit, (keys.get(VERTICAL_SYSTEM), keys.get(VERTICAL_UNITS))


def _get_units(system: Any) -> tuple[Unit | None, Unit | None]:
    """The horizontal and vertical units of length, where `system` has them."""
    horizontal_unit = vertical_unit = None
    for axis in () if system is None else system.axis_info:
        unit = Unit(axis.unit_name, axis.unit_conversion_factor)
        if axis.direction in ("up", "down"):
            vertical_unit = unit
        elif not system.is_geographic:
            horizontal_unit = unit
    return horizontal_unit, vertical_unit


def _find_unit(epsg_code: int | None) -> Unit | None:
    units = get_units_map("EPSG", "linear").values() if epsg_code else ()
    return next((Unit(u.name, u.conv_factor) for u in units if u.code == str(epsg_code)), None)
