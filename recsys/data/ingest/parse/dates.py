"""One written date with its hour and zone, read without regard to the machine's locale."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone, tzinfo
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
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"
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
_BASIC = re.compile(r"(\d{8})t(\d\d)(\d\d)(\d\d)(.*)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_date(text: str) -> tuple[int | None, ...]:
    """Microseconds since 1970 under each of `ORDERS`; None where that order does not fit.

    >>> read_date("1970-01-02 1@ +01:00")
    (86400000000, 86400000000, 86400000000)
    >>> read_date("13/01/1970")
    (1036800000000, None, None)
    """
    try:
        clock, zone, words = _split(text)
    except (ValueError, KeyError, OSError):
        return (None, None, None)
    return tuple(_moment(words, order, clock, zone) for order in ORDERS)


def _split(text: str) -> tuple[timedelta, tzinfo, list[str]]:
    """The time of day, the zone, and the numbers and month names that are left."""
    if len(text) > 80:
        raise ValueError(text)
    zone: tzinfo | None = None
    region = _REGION.search(text)
    text = text[: region.start()] if region else text
    text = unicodedata.normalize("NFKD", re.sub(r"\([A-Za-z ]+\)$", "", text).lower())
    text = re.sub("[\u0300-\u036f]", "", re.sub("[年月日]", " ", text))
    clock = timedelta()
    if basic := _BASIC.fullmatch(text):
        text = f"{basic[1]} {basic[2]}{CLOCK}{basic[5]}"
        clock = timedelta(minutes=int(basic[3]), seconds=int(basic[4]))
    if found := _HOUR.search(text):
        clock, zone = clock + _hour(found), _offset(found)
        text = f"{text[: found.start()]} {text[found.end() :]}"
    if re.search(r"[^a-z0-9\s,./'-]", text):
        raise ValueError(text)
    zone = zone or (ZoneInfo(region[1]) if region else None)
    words = [word for word in re.findall(r"[a-z]+|\d+", text) if not _FILLER.fullmatch(word)]
    if named := [word for word in words if word in _ZONE_HOURS]:
        zone = zone or timezone(timedelta(hours=_ZONE_HOURS[named[0]]))
    return clock, zone or UTC, [word for word in words if word not in _ZONE_HOURS]


def _hour(found: re.Match[str]) -> timedelta:
    hour = int(found["hour"])
    if hour > (12 if found["half"] else 24):
        raise ValueError(hour)
    return timedelta(hours=hour % 12 + 12 * (found["half"] == "p") if found["half"] else hour)


def _offset(found: re.Match[str]) -> tzinfo | None:
    if not found["sign"]:
        return None
    offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
    return timezone(offset if found["sign"] == "+" else -offset)


def _moment(words: list[str], order: DateOrder, clock: timedelta, zone: tzinfo) -> int | None:
    try:
        year, month, day = _calendar(words, order)
        if len(year) not in (2, 4) or len(day) > 2:
            return None
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        number = _MONTHS[month] if month.isalpha() else int(month)
        moment = datetime(century + int(year), number, int(day), tzinfo=zone) + clock
        return (moment - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, KeyError, OverflowError):
        return None


def _calendar(words: list[str], order: DateOrder) -> tuple[str, str, str]:
    """Year, month and day. `order` counts only where the text leaves it open."""
    if len(words) == 1 and len(words[0]) == 8:
        return words[0][:4], words[0][4:6], words[0][6:]
    first, second, third = words
    if first.isalpha():
        return third, first, second
    if len(first) == 4 or (order == "ymd" and len(third) <= 2):
        return first, second, third
    if second.isalpha() or order == "dmy":
        return third, second, first
    if order == "mdy":
        return third, first, second
    raise ValueError(words)
