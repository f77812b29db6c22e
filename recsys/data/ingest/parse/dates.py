"""One written date with its hour and zone, read without regard to the machine's locale."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from recsys.schema import DateOrder

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
CLOCK = "@"
"""Stands for the minutes and seconds, which are cut out so that few distinct texts remain."""

_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari janner",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mars marzo marco maart mrz mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: f"M{number}"
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}
# `M3` stands for the name of the third month.
_ANY_ORDER = ("%Y %m %d", "%Y M%m %d", "%d M%m %Y", "M%m %d %Y", "M%m %d %y")
_FORMATS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d M%m %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%d M%m %y"),
    "ymd": ("%y %m %d", "%y M%m %d"),
}
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|t|at|of|de|um|uhr|st|nd|rd|th|er"
)
# Abbreviations that name several zones, such as IST, are left out, so they are refused.
_ZONE_HOURS = {
    "z": 0, "utc": 0, "gmt": 0, "ut": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2,
    "mez": 1, "mesz": 2, "eet": 2, "eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10,
    "aedt": 11, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8,
    "pdt": -7,
}  # fmt: skip
_HOUR = re.compile(
    r"(?<!\d)(?P<hour>\d\d?)@\s*(?:(?P<half>[ap])\.? ?m\b\.?)?\s*"
    r"(?:(?:utc|gmt)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?!\d))?"
)
_REGION = re.compile(r"\[?\b([A-Z][a-z]+(?:/[A-Z][A-Za-z_-]+){1,2})\]?$")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_date(text: str) -> tuple[int | None, ...]:
    """Microseconds since 1970 under each of `ORDERS`; None where that order does not fit.

    >>> read_date("1970-01-02 1@ +01:00")
    (86400000000, 86400000000, 86400000000)
    >>> read_date("13/01/1970")
    (1036800000000, None, None)
    """
    try:
        date, clock, zone = _split(text[:100])
        starts = [day and day.replace(tzinfo=zone) + clock for day in _days(date)]
        return tuple(
            (start - _EPOCH) // timedelta(microseconds=1) if start else None for start in starts
        )
    except (ValueError, KeyError, OSError, OverflowError):
        return (None, None, None)


def _split(text: str) -> tuple[str, timedelta, tzinfo]:
    """The words of the date, the time of day, and the zone."""
    region = _REGION.search(text)
    text = text[: region.start()] if region else text
    text = unicodedata.normalize("NFKD", re.sub(r"\([A-Za-z ]+\)$", "", text).lower())
    text = re.sub("[\u0300-\u036f]", "", re.sub("[年月日]", " ", text))
    clock, zone = timedelta(), None
    if found := _HOUR.search(text):
        hour = int(found["hour"])
        if hour > (12 if found["half"] else 24):
            raise ValueError(hour)
        clock = timedelta(hours=hour % 12 + 12 * (found["half"] == "p") if found["half"] else hour)
        if found["sign"]:
            offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
            zone = timezone(offset if found["sign"] == "+" else -offset)
        text = text.replace(found[0], " ", 1)
    words = [w for w in re.findall(r"[a-z]+|\d+|[^\s,./'-]", text) if not _FILLER.fullmatch(w)]
    named = [timezone(timedelta(hours=_ZONE_HOURS[w])) for w in words if w in _ZONE_HOURS]
    date = " ".join(_MONTHS.get(word, word) for word in words if word not in _ZONE_HOURS)
    return date, clock, zone or (ZoneInfo(region[1]) if region else [*named, UTC][0])


@lru_cache(maxsize=4096)
def _days(date: str) -> list[datetime | None]:
    def parse(formats: tuple[str, ...]) -> datetime | None:
        for form in formats:
            with suppress(ValueError):
                return datetime.strptime(date, form)
        return None

    if not re.fullmatch(r"\d{8}|M?\d+ M?\d+ \d+", date):
        raise ValueError(date)
    sure = parse(_ANY_ORDER if " " in date else ("%Y%m%d",))
    return [sure or parse(_FORMATS[order]) for order in ORDERS]
