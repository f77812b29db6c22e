"""What columns are called in the field."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from recsys.errors import InputError
from recsys.messages import quoted, suggest_column


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _tiers(*tiers: str) -> tuple[frozenset[str], ...]:
    return tuple(map(word_set, tiers))


def _ids(nouns: str, endings: str = "id") -> str:
    return " ".join(noun + ending for noun in nouns.split() for ending in endings.split())


_PEOPLE = (
    "user customer client member visitor shopper buyer reviewer viewer listener reader player "
    "subscriber cust person consumer student learner kunde kunden cliente usuario utilisateur"
)
_THINGS = (
    "item product movie article book song track video game anime film content news story course "
    "recipe business prod sku listing offer job episode show venue place poi hotel restaurant "
    "goods post artikel produkt producto produit articulo"
)
_NUMBERED = "no nr num number nummer code key ref uuid guid idx index hash"
RATING_NAMES = (
    "rating ratings stars star starrating overall userrating bookrating reviewscore bewertung rate"
)
QUANTITY_NAMES = (
    "quantity qty lineitemquantity itemquantity units menge anzahl cantidad quantite productqty "
    "productquantity itemqty qtyordered quantityordered orderquantity orderqty tiquantity"
)
COUNT_NAMES = (
    "count plays playcount listencount clicks views amount watchtime playtime duration hours"
)
ORDER_NAMES = (
    _ids("order invoice transaction basket cart receipt bill booking", f"id {_NUMBERED}")
    + " order invoice basket receipt ordername idorder tiorderid trorderid bestellnummer "
    "rechnungsnummer"
)

# Earlier tiers win. Two columns of one tier fit equally.
ROLE_NAMES = {
    "user": _tiers(
        "userpseudoid",
        f"{_ids(_PEOPLE)} uid",
        f"{_PEOPLE} {_ids(_PEOPLE, _NUMBERED)} {_ids('account profile contact household')}",
        "email emailaddress customeremail useremail buyeremail username login distinctid",
        "anonymousid cookieid deviceid fullvisitorid customername account authorid",
        "billingemail contactemail emailbilling domainuserid amplitudeid "
        + " ".join(f"id{noun}" for noun in _PEOPLE.split()),
        "sessionid session usersession",
    ),
    "item": _tiers(
        f"{_ids(_THINGS)} iid parentasin",
        f"{_THINGS} {_ids(_THINGS, _NUMBERED)} stockcode lineitemsku productsku itemsku asin isbn",
        "variantid variantsku ean upc gtin barcode appid artistid albumid aid",
        f"{_ids(_THINGS, 'name title')} lineitemname",
        "title artist artistname",
    ),
    "time": _tiers(
        "timestamp eventtimestamp eventtime datetime eventdatetime ts unixtime unixtimestamp "
        "unixreviewtime occurredat zeitstempel",
        "time date createdat eventdate datum fecha zeit tdat lastwatchdt "
        + _ids("invoice order purchase transaction review rating click", "date time timestamp"),
        "created day dt when epoch",
        "derivedtstamp datecreated",
    ),
    "event": _tiers(
        "event eventtype eventname action actiontype interactiontype feedbacktype behavior "
        "behaviour behaviortype behaviourtype activitytype ereignis",
        "interaction activity feedback type kind verb transactiontype aktion",
    ),
    "value": _tiers(
        RATING_NAMES,
        QUANTITY_NAMES,
        "eventvalue value weight score label liked like clicked click isclick",
        COUNT_NAMES,
    ),
    "basket": _tiers(
        ORDER_NAMES,
        f"{_ids('session visit', f'id {_NUMBERED}')} session usersession idvisit domainsessionid "
        "gasessionid",
    ),
    "request": _tiers(
        "requestid",
        _ids("impression slate recommendation reco rec", "id uuid key") + " reqid requestuuid",
        f"{_ids('list search query serp ranking feed')} request impression slate attributiontoken",
    ),
    "position": _tiers(
        f"position {_ids('list item display slate result impression', 'position pos rank')}",
        "pos rank slot slotindex itemlistindex listindex positioninlist",
    ),
    "title": _tiers(
        f"title titel titre titulo {_ids(_THINGS, 'title name')} lineitemname",
        "name displayname primarytitle originaltitle bezeichnung prodname nom nombre",
        "description productdescription itemdescription beschreibung",
    ),
}
_NOUNS = {"user": frozenset(_PEOPLE.split()), "item": frozenset(_THINGS.split())}
_TIME_WORDS = frozenset(["timestamp", "datetime", "date", "time", "ts", "at", "datum", "tstamp"])
_LATER_WORDS = word_set(
    "etl load loaded upload uploaded ingested ingestion processing updated modified"
)
"""The time at which a system handled an event is the last resort."""


@lru_cache(maxsize=8192)
def words(name: str) -> tuple[str, ...]:
    """The words of a name, less a RecBole type or a remark in brackets.

    >>> words("userId:token"), words("Price (EUR)")
    (('user', 'id'), ('price',))
    """
    name = re.sub(r":(token|float)(_seq)?$|(?<=\S) ?[(\[][^()\[\]]*[)\]]$", "", name[:200])
    name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def key(name: str) -> str:
    return "".join(words(name))


def spelling(name: str) -> str:
    """A name regardless of case, spaces and punctuation, by which files' columns are matched."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.casefold())) or name


def rank(name: str, role: str) -> int | None:
    """How well a name fits a role: twice its tier, plus 1 if it is nested; or None."""
    tiers, parts = ROLE_NAMES[role], words(name)
    for form, penalty in ((key(name), 0), (key(name.rpartition(".")[2]), 1)):
        for index, tier in enumerate(tiers):
            if form in tier:
                return 2 * index + penalty
    if role in _NOUNS and _is_id_of(parts, role):
        about_other = {"category", "type", "group", "brand", "session", "order", "list", "line"}
        return None if about_other & set(parts) and parts[-1] != "sku" else 2 * len(tiers)
    if role == "time" and _TIME_WORDS & set(parts) and not dates_something_else(name):
        return 2 * len(tiers) + bool(_LATER_WORDS & set(parts))
    return None


def _is_id_of(parts: tuple[str, ...], role: str) -> bool:
    """Such as `main_product_id`, `network_userid`, `id_product` and `ti_sku`."""
    if len(parts) < 2:
        return False
    nouns, last = _NOUNS[role], parts[-1]
    named = bool(nouns & set(parts[-3:-1])) and last in ("id", "uuid", "sku")
    joined = last.endswith("id") and last[:-2] in nouns
    inverted = parts == ("id", last) and last in nouns
    return named or joined or inverted or (role, last) == ("item", "sku")


def dates_something_else(name: str) -> bool:
    """Whether a column of dates is about the user or the item, not the event."""
    about_other = "birth|dob|releas|signup|regist|first|publish|join|since|expir"
    return bool(re.search(about_other, key(name)))


def is_loose(name: str, role: str) -> bool:
    """Whether a name fits only by one of its words."""
    return (rank(name, role) or 0) >= 2 * len(ROLE_NAMES[role])


def names_an_id(name: str) -> bool:
    """Whether a cell is surely the heading of an id column, and so part of a header."""
    return key(name) == "id" or any(rank(name, role) is not None for role in _NOUNS)


def distinct_names(names: list[str]) -> list[str]:
    """Name the unnamed columns, and number those whose name is taken in any case."""
    result: dict[str, str] = {}
    for position, given in enumerate(names, 1):
        base = " ".join(given.replace("\ufeff", "").replace("\0", "").split())
        name = base = base or unnamed(position)
        copy = 1
        while name.casefold() in result:
            copy += 1
            name = f"{base} ({copy})"
        result[name.casefold()] = name
    return list(result.values())


def unnamed(position: int) -> str:
    return f"column_{position}"


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"column_\d+", name) is not None


def find(name: str, columns: Collection[str]) -> str | None:
    """The column of this name, also if it is spelled in another case or with other spaces."""
    if name in columns:
        return name
    return next((column for column in columns if spelling(column) == spelling(name)), None)


def require(name: str, columns: Collection[str], setting: str, lacks: str = "Items have no") -> str:
    """The column that a setting names. `lacks` opens the message if there is none."""
    if found := find(name, columns):
        return found
    hint = suggest_column(name, list(columns))
    raise InputError(f"{lacks} column {quoted(name)}, which {setting} names. {hint}")
