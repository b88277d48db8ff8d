"""The options of `dbscan-gpu cluster` that shape a neighbourhood: --eps, and those for time."""

from __future__ import annotations

import re
from contextlib import suppress
from enum import StrEnum
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import BadParameter, Option

if TYPE_CHECKING:
    from dbscan_gpu.files.points import CoordinateSchema
    from dbscan_gpu.parameters import Settings

# By each unit's length in nanoseconds: its names, of which a message shows the first.
DURATION_UNITS = {
    604_800 * 10**9: ("w", "week", "weeks"),
    86_400 * 10**9: ("d", "day", "days"),
    3600 * 10**9: ("h", "hr", "hrs", "hour", "hours"),
    60 * 10**9: ("min", "m", "mins", "minute", "minutes"),
    10**9: ("s", "sec", "secs", "second", "seconds"),
    10**6: ("ms",),
    10**3: ("us",),
    1: ("ns",),
}
DURATION_TERM = r"\s*([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-zA-Z]+)\s*"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


Eps = Annotated[
    str | None,
    Option(
        metavar="DISTANCE",
        help="The radius of a neighbourhood, in the data's units, or one for each column: "
        "x=1,y=1,z=0.2.  [default: suggested]",
    ),
]
Time = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Timestamps or numbers; or two columns, such as date,time."),
]
TimeEps = Annotated[
    str | None,
    Option(metavar="DURATION", help="Neighbours are also this close in --time: 90s, 10min, 1h."),
]
DateOrderOption = Annotated[
    DateOrder | None, Option(case_sensitive=False, help="For dates such as 01/02/2024.")
]


class Neighbourhood(NamedTuple):
    """The parsed values of --eps and --time-eps."""

    # A list has a value for each of `eps_names`.
    eps: float | list[float] | None
    eps_names: list[str]
    time_eps: Any

    def complete_settings(self, settings: Settings, schema: CoordinateSchema) -> Settings:
        """Check the options against the files' columns, and put eps in their order."""
        times, is_number = schema.times, isinstance(self.time_eps, int | float)
        if times is not None and times.is_empty:
            settings = settings._replace(time_eps=None)  # no row is clustered
        elif self.time_eps is not None and times is not None:
            holds = f"column '{times.name}' holds {times.describe_values()}"
            if is_number and times.dtype.kind in "mM":
                examples = f"{self.time_eps}s or {self.time_eps}min"
                raise BadParameter(f"--time-eps needs a unit, such as {examples}, since {holds}")
            if not is_number and times.dtype.kind not in "mM":
                advice = "pass a number in that unit, such as 600 for 10min of seconds"
                raise BadParameter(f"--time-eps has a unit, but {holds} of unknown unit; {advice}")
        if settings.column_eps is None:
            return settings
        from dbscan_gpu.files.columns import find_matching_names

        matches = [find_matching_names(schema.names, name) for name in self.eps_names]
        if sorted(matches) != [[index] for index in range(schema.column_count)]:
            raise BadParameter(
                f"--eps names {', '.join(self.eps_names)}, but must name each coordinate once: "
                f"{', '.join(schema.names)}. Choose others with --columns"
            )
        values = [eps for _, eps in sorted(zip(matches, settings.column_eps, strict=True))]
        if schema.scales is not None:
            values = (schema.scales * values).tolist()
        return settings._replace(column_eps=tuple(values))


def parse_neighbourhood(
    eps: str | None, time: str | None, time_eps: str | None, has_summary: bool
) -> Neighbourhood:
    """Raise BadParameter for a malformed value, or for options that need each other."""
    if time_eps is not None and time is None:
        raise BadParameter("--time-eps needs --time")
    if time is not None and time_eps is None and not has_summary:
        raise BadParameter("--time needs --time-eps, or --summary")
    duration = None if time_eps is None else _parse_duration(time_eps)
    if eps is None:
        return Neighbourhood(None, [], duration)
    try:
        if "=" not in eps:
            return Neighbourhood(float(eps), [], duration)
        names, values = zip(*(item.rsplit("=", 1) for item in eps.split(",")), strict=True)
        return Neighbourhood(list(map(float, values)), [name.strip() for name in names], duration)
    except ValueError:
        expected = "a number such as 0.5, or one for each column such as x=1,y=1,z=0.2"
        raise BadParameter(f"--eps must be {expected}, but is {eps!r}") from None


def _parse_duration(text: str) -> Any:
    """A number, or a timedelta64 for one or more terms with units."""
    import numpy as np

    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    lengths = {name: length for length, names in DURATION_UNITS.items() for name in names}
    terms = re.findall(DURATION_TERM, text) if re.fullmatch(f"(?:{DURATION_TERM})+", text) else []
    # In other programs, M is a month.
    if not terms or any(unit == "M" or unit.lower() not in lengths for _, unit in terms):
        units = ", ".join(names[0] for names in DURATION_UNITS.values())
        raise BadParameter(f"--time-eps must be a number with one of {units}, but is {text!r}")
    nanoseconds = int(sum(Fraction(count) * lengths[unit.lower()] for count, unit in terms))
    seconds, remainder = divmod(nanoseconds, 10**9)
    count, unit = (nanoseconds, "ns") if remainder else (seconds, "s")
    if count >= 2**63:
        raise BadParameter(f"--time-eps is too long: {text!r}")
    return np.int64(count).astype(f"m8[{unit}]")
