"""Lines of a shop's log that are sold like products but are none: postage, fees, test entries."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.dataset import Attributes
from recsys.data.ingest.parse.text import as_text, matches
from recsys.messages import listing

_SERVICES = (
    "postage|shipping|delivery|carriage|freight|handling|packaging|fees?|charges?|surcharge|"
    "commission|discounts?|coupon|voucher|rebate|manual|adjust(ment)?|rounding|debt|test|dummy|"
    "samples?|tax|vat|deposit|donation|insurance|gratuity|gift ?(card|wrap(ping)?)|"
    "versand(kosten)?|porto|rabatt|gutschein|pfand"
)
_QUALIFIERS = (
    r"and|of|for|the|do|not|use|bad|bank|card|service|standard|express|next|day|free|flat|rate|"
    r"extra|sales|payment|processing|protection|costs?|code|entry|item|product|order|sku|\pL"
)
_HAS_SERVICE = rf"(?i)(^|\PL)({_SERVICES})(\PL|$)"
_ONLY_SERVICE = rf"(?i)^\PL*(({_SERVICES}|{_QUALIFIERS})(\PL+|$))+$"
_MOST_ODD = 30
"""More ids of another shape than this are a second kind of product."""


def likely_not_products(items: Attributes, title: str | None) -> dict[str, str]:
    """Each such item's id, with the sign that points to it."""
    ids = items.table.column(0)
    odd = np.zeros(len(ids), bool)
    for shape in (r"\d", r"^\d"):
        others = ~matches(ids, shape)
        if others.sum() <= min(_MOST_ODD, 0.05 * len(ids)):
            odd |= others
    signs = dict.fromkeys(ids.filter(odd).to_pylist(), "its id has another shape than the others")
    for label, name in (("id", "item_id"), ("title", title)):
        if name and not pa.types.is_list(items.table[name].type):
            text = pc.replace_substring_regex(as_text(items.table[name]), r"\(\d{4}\)$", "work")
            named = matches(text, _HAS_SERVICE)
            named[named] = odd[named] | matches(text.filter(named), _ONLY_SERVICE)
            pairs = zip(ids.filter(named).to_pylist(), text.filter(named).to_pylist(), strict=True)
            signs |= {item: f"its {label} is {words!r}" for item, words in pairs}
    return dict(sorted(signs.items())[: 3 * _MOST_ODD])


def not_products_notice(signs: dict[str, str]) -> str:
    return (
        f"These items may be postage, fees or the like, and no products: {listing(signs)}. "
        "They are kept. To leave them out of training and of every list, name them in "
        f"data.ignore_items, as in --set {'data.ignore_items=' + ','.join(list(signs)[:20])!r}."
    )
