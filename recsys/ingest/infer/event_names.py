"""What the name of an event, or the status of an order, says about the user's liking."""

import re

from recsys.io.names import word_set

NEGATIVE, NEUTRAL, PLAIN, PURCHASE = -1.0, 0.0, 1.0, 4.0  # Each step of a sale adds 1.


def _pattern(phrases: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^_])({phrases.replace(' ', '|')})(s|e?d|ing)?(?![^_])")


_IMPRESSION = (
    "impression view_item_list product_list_view view_promotion shown exposure skip(ped)? dismiss "
    "ignore"
)
# The first pattern that fits a name gives its weight, so undoing comes before doing.
_NAME_PATTERNS = [
    (weight, _pattern(phrases))
    for weight, phrases in (
        (NEGATIVE, "dislike thumbs?_?down down_?vote not_?interested hide hidden block negative"),
        (NEGATIVE, "return refund cancel(l?ed|lation)? chargeback storno retoure hate"),
        (NEUTRAL, "remove[a-z]* removal delete abandon fail(ure)? void decline reject expire"),
        (NEUTRAL, "un_?(like|favou?rite|follow|subscribe|save|star|bookmark|hide|block|paid)"),
        (NEUTRAL, f"{_IMPRESSION} error"),
        (PLAIN, "view_cart cart_view"),
        (PURCHASE, "checkout_complete"),
        (3.0, "[a-z]*checkout add_payment_info add_shipping_info payment_info"),
        (2.0, "[a-z]*cart [a-z]*basket bag atc [a-z]*wish_?list wish watchlist warenkorb"),
        (PLAIN, "view pageview detailview"),
        (PURCHASE, "purchase buy bought order transaction sale paid payment conver(sion|t) kauf"),
        (2.0, "like love fav favou?rite bookmark save star share follow subscribe collect"),
        (2.0, "thumbs?_?up up_?vote comment complete finish download install"),
        (PLAIN, "click pv ipv play watch listen read open visit select detail stream tap search"),
        (PLAIN, "rate rating review start browse seen"),
    )
]
_NEGATION = _pattern("not no non never without didnt didn dont undo undone denied reverted")
_ABOUT = _pattern(
    "page button banner link history policy intent attempt prompt reminder email mail form list "
    "status tracking track info search filter sort visit view click tap open start shown"
)
"""Words which show that an event is about a purchase or a return, and is none itself."""
_MANY_MEANINGS = _pattern("order sale payment transaction return cancel hide hidden block negative")
_OBJECTS = word_set(
    "a an the of to on for is was has by my user customer item items product products sku article "
    "content video song track movie post line event action feedback order orders purchase "
    "purchased payment transaction sale cart checkout booking subscription ecommerce online store "
    "web app shop new first repeat full fully place placed make made submit submitted create "
    "created complete completed confirm confirmed confirmation success successful succeeded "
    "received request requested processed approved paid refund refunded return returned wc"
)
"""Beside these, a word of many meanings has that of shopping: `order_placed`, not `sort_order`."""
_UNDONE = _pattern("return refund cancel(l?ed|lation)? charged?_?back storn[a-z]* revers dislike")
_NEVER_DONE = _pattern(
    "void fail decline denied reject expire abandon trash draft delete fraud unpaid unsuccessful "
    "skip(ped)?"
)
_ORDER_STATUS = _pattern(
    "paid complete fulfill ship(ped)? deliver process pending authori[sz]e success succeed close "
    "confirm hold invoice approve"
)


def event_key(name: str) -> str:
    """
    >>> event_key("AddToCart"), event_key("add to cart")
    ('add_to_cart', 'add_to_cart')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip())
    spaced = re.sub(r"^(-?\d+)\.0$", r"\1", spaced)
    return re.sub(r"(?<=\S)[\s_-]+", "_", spaced).casefold()


def usual_weight(key: str) -> float | None:
    """The weight of a name as a whole, or None if its meaning is not known.

    >>> [usual_weight(key) for key in ("order_placed", "not_purchased", "sort_order")]
    [4.0, 0.0, None]
    """
    words = re.sub(r"\W+", "_", key[:100])  # What is longer is no name, and slow to search.
    for weight, pattern in _NAME_PATTERNS:
        if not (found := pattern.search(words)):
            continue
        rest = f"{words[: found.start()]}_{words[found.end() :]}"
        # `return_cancelled` and `refund_failed` take back what took something back.
        undone = "cancel" in words and "re" in found[0][:2] + rest.lstrip("_")[:2]
        if _NEGATION.search(rest) or (weight < 0 and (undone or _NEVER_DONE.search(rest))):
            return NEUTRAL
        if weight not in (NEGATIVE, PURCHASE):
            return weight
        strangers = "_".join(set(rest.split("_")) - _OBJECTS - {""})
        about_another = _ABOUT.search(strangers) and "dislike" not in found[0]
        if not about_another and not (strangers and _MANY_MEANINGS.fullmatch(found[0])):
            return weight
    return None


def means_shown(key: str) -> bool:
    """
    >>> [means_shown(key) for key in ("ad_impression", "skipped", "not_clicked", "not_shown")]
    [True, True, True, False]
    """
    words = re.sub(r"\W+", "_", key[:100])
    return bool(_pattern("click" if _NEGATION.search(words) else _IMPRESSION).search(words))


def status_weight(key: str) -> float | None:
    """The weight of an order that did not stand, or None for one that did.

    >>> [status_weight(key) for key in ("refunded", "wc_failed", "partially_refunded", "paid")]
    [-1.0, 0.0, None, None]
    """
    words = re.sub(r"\W+", "_", key[:100])
    if "partial" in words or _NEGATION.search(words):
        return None
    return NEGATIVE if _UNDONE.search(words) else NEUTRAL if _NEVER_DONE.search(words) else None


def is_order_status(key: str) -> bool:
    return status_weight(key) is not None or bool(_ORDER_STATUS.search(re.sub(r"\W", "_", key)))
