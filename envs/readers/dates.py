"""Parse columns of dates with times, in ISO 8601 and other common formats."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from shiftlab.envs.readers.cells import Cells, as_numpy, trimmed
from shiftlab.envs.readers.reading import HOW_TO_SET
from shiftlab.envs.readers.table import Column
from shiftlab.envs.scenes import Ints

if TYPE_CHECKING:
    import pandas as pd

_DATE = r"\s*(\d{1,4}([-/.])\d\d?\2\d{1,4}|.*[A-Za-z]{3}.*\d)"
_ISO = r"\s*\d{4}-\d\d-\d\d"
_PARTS = r"^(?P<day>.*?)(?:[ T,]+(?P<time>\d\d?:\d\d.*))?$"
_ZONE = r":\d\d(?:[.,]\d+)?(?: ?[AP]M)? ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"


def read_dates(cells: Cells, index: int, dayfirst: bool | None) -> tuple[Ints, str | None] | None:
    """Return microseconds since 1970 in UTC and the time zone, if the column holds dates."""
    column, zone = cells.columns[index], None
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(column.type):
        zone = column.type.tz
    elif cells.is_text(index) and re.match(_DATE, column[0].as_py() or ""):
        codes, texts = cells.distinct(index)
        texts = trimmed(texts).fill_null("")
        dates = _parsed(_with_iso_days(cells, index, texts, dayfirst))
        zones = pc.struct_field(pc.extract_regex(texts, _ZONE), "zone")
        if zones.null_count < len(zones) and dates.notna().all():
            unzoned = as_numpy(zones.is_null())[codes]
            cells.reject(index, unzoned, "with no time zone, unlike others")
            zone = _zone(zones[int(dates.argmax())].as_py())
        column = pa.array(dates).take(codes)
    else:
        return None
    cells.reject(index, as_numpy(column.is_null()), "which is not a date with a time")
    exact = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return as_numpy(exact.cast(pa.int64())), zone


def _with_iso_days(cells: Cells, index: int, texts: Column, dayfirst: bool | None) -> Column:
    """Rewrite dates as 2020-02-01, assuming one order of day and month for the whole column."""
    import pandas as pd

    if re.match(_ISO, texts[0].as_py()):
        return texts
    day, time = pc.extract_regex(texts, _PARTS).flatten()
    days = pd.Series((day := day.dictionary_encode()).dictionary.to_pylist(), dtype=object)
    fields = days.str.extract(r"^(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})$")
    first, second = fields[0].astype(float), fields[2].astype(float)
    if dayfirst is None:
        dayfirst = bool((first > 12).any() or ((fields[1] == ".").any() and second.max() <= 12))
        if not dayfirst and second.max() <= 12:
            unclear = (first != second).to_numpy()[as_numpy(day.indices)][cells.distinct(index)[0]]
            hint = f"Say which by `dayfirst`, {HOW_TO_SET} dayfirst=true"
            cells.reject(index, unclear, f"where the day or the month may come first. {hint}")
    month, number = (fields[2], fields[0]) if dayfirst else (fields[0], fields[2])
    year = fields[3].where(fields[3].str.len() == 4, "20" + fields[3].fillna(""))
    numeric = year + "-" + month.str.zfill(2) + "-" + number.str.zfill(2)
    worded = pd.to_datetime(days.where(first.isna()), format="mixed", errors="coerce")
    iso = numeric.where(first.notna(), worded.dt.strftime("%Y-%m-%d")).fillna("?")
    iso_days = pa.array(list(iso), time.type).take(day.indices)
    joined = pc.binary_join_element_wise(iso_days, time, pa.scalar(" ", time.type))
    return trimmed(joined).fill_null("")


def _parsed(texts: Column) -> pd.Series[pd.Timestamp]:
    """Parse dates. Only those that are not ISO 8601, such as 1:30 PM, use the slow parser."""
    import pandas as pd

    written = pd.Series(pc.replace_substring_regex(texts, r"(:\d\d),", r"\1.").to_pandas())
    dates = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    others = dates.isna() & written.str.match(r"\d{4}-(0\d|1[0-2])-\d\d.*(?i:[ap]m|utc|gmt)")
    if others.any():
        slow = pd.to_datetime(written[others], format="mixed", utc=True, errors="coerce")
        dates[others] = slow.dt.as_unit("us")
    return dates


def _zone(written: str) -> str:
    digits = written[1:].replace(":", "").ljust(4, "0")
    return f"{written[0]}{digits[:2]}:{digits[2:]}" if written[0] in "+-" else "UTC"
