"""What the report tells the person who decides, in words that need no engineer."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from recsys.evaluation.uncertainty import FEWEST_USERS
from recsys.pipelines.reporting import objectives
from recsys.pipelines.reporting.wording import counted, label, printable
from recsys.serving.registry.gate import loss_of

Metrics = Mapping[str, Any]

ROWS = {
    "for you": "Each customer's own top ten, as for a home page or an email.",
    "discover": "A top ten of only the items that are new to the customer.",
    "together": "What goes with one item, for that item's page.",
    "cart": "What completes a cart that holds a few items.",
    "audience": "The customers most likely to want an item, as for a campaign.",
}
MODELS = {
    "ranker": "the trained model",
    "blend": "the trained model, mixed with a simpler score",
    "retrieval": "the trained model's first stage alone, which matches items by likeness",
    "audience_model": "a trained model of each customer's chance",
}
RULES = {
    "buy_again": "the customer's own earlier items",
    "next_item": "what followed or went with the customer's latest items",
    "trending": "what many people chose lately",
    "item_knn": "what people with the same items also chose",
    "popular": "what most people have ever chosen",
    "shared_baskets": "what was most often in the same basket",
    "most_active": "the customers who were most active lately",
    "click_rate": "what was chosen most often when it was shown",
    "recent_click_rate": "what was chosen most often when shown in the last hours",
    "recent_clicks": "what had the most clicks in the last hours",
    "item_rating": "what others gave the item",
    "biases": "the item's usual rating, moved by how kindly the customer rates",
    "own_in_context": "what the customer chose at such moments before",
    "popular_in_context": "what most people choose at such moments",
}
RULES_BY_KIND = {
    "popular": "what has the event “{}” most often",
    "again": "the items with which the customer had the event “{}” before",
    "pending": "the customer's items that have not reached “{}”, the furthest along first",
    "latest": "the customer's latest items that have not reached “{}”",
}
"""By how their names begin. The rest of a name is the kind of event."""
MOSTLY = 0.5
"""Lists with a larger share of known items are more a reminder than a recommendation."""


class Decision(NamedTuple):
    tone: str
    """One of the verdicts, for its colour."""
    title: str
    text: str


class Row(NamedTuple):
    """One row of a site, or one objective."""

    name: str
    purpose: str
    served: str
    result: Metrics
    advice: str
    options: str = ""


def meaning(rule: str) -> str:
    """Empty for a rule of the user's own.

    >>> meaning("popular_add_to_cart"), meaning("well_liked")
    ('what has the event “add to cart” most often', '')
    """
    how, _, kind = rule.partition("_")
    return RULES.get(rule) or RULES_BY_KIND.get(how, "").format(printable(kind.replace("_", " ")))


def described(system: str) -> str:
    """
    >>> described("ranker"), described("trending")
    ('the trained model', 'the simple rule Trending (what many people chose lately)')
    """
    what = f" ({meaning(system)})" if meaning(system) else ""
    return MODELS.get(system) or f"the simple rule {label(system)}{what}"


def decision(metrics: Metrics) -> Decision:
    """It never says to ship what `recsys publish` would refuse for the run's own figures."""
    served, update, index = metrics["served"]["name"], metrics.get("update", {}), metrics["index"]
    if loss := loss_of(metrics):
        text = f"The model loses to a baseline: {described(loss['baseline'])}."
        text += " So this run serves that rule." if served == loss["baseline"] else ""
        return Decision("worse", "Do not ship it", f"{text} Keep what is live.")
    if update.get("doubts") or update.get("doubled_events"):
        text = "The new events are far from the usual, or may be counted twice. Have them checked."
        return Decision("worse", "Do not ship it yet", text)
    if round(index["recall"], 3) < round(index["target"], 3):
        text = "Its fast search misses too many items. Train again with index.kind=exact."
        return Decision("worse", "Do not ship it yet", text)
    if metrics["verdict"] == "better":
        text = "On events that it had not seen, the model beats the best simple rule."
        return Decision("better", "Ship it", text)
    text = "It is not clear that the model beats the best simple rule"
    text += ": too few customers could be tested." if metrics["users"] < FEWEST_USERS else "."
    if update:
        return Decision("unclear", "Ship it as a routine update", f"{text} No loss shows.")
    if served not in MODELS:
        return Decision("unclear", "Ship it only as a simple rule", f"{text} A rule is served.")
    return Decision("unclear", "Try it on some customers first", text)


def rows(metrics: Metrics) -> list[Row]:
    results = {"for you": metrics, **metrics.get("placements", {})}
    return [
        Row(
            name.capitalize(),
            ROWS[name],
            described(result["served"]["name"]),
            result,
            f"{decision(metrics).title}." if name == "for you" else _advice(result),
        )
        for name, result in results.items()
    ]


def objective_rows(metrics: Metrics) -> list[Row]:
    return [
        Row(name, purpose, described(result["served"]["name"]), result, _advice(result, "it"), how)
        for name, purpose, how, result in objectives.others(metrics)
    ]


def _advice(result: Metrics, it: str = "the row") -> str:
    is_rule = result["served"]["name"] not in MODELS
    if result["verdict"] == "worse" and is_rule:
        return f"The model lost, so the rule took its place. Use {it}, and expect no more of it."
    if result["verdict"] == "worse":
        return f"The model lost, and is still served. Train in full before you use {it}."
    if is_rule:
        return f"Use {it}, but expect no more than from that rule: the model adds nothing here."
    if result["verdict"] == "unclear":
        return f"Try {it} on some customers first: the model may be no better than the rule."
    return f"Use {it}."


def what_customers_see(metrics: Metrics) -> Iterator[str]:
    objective, context = objectives.own_objective(metrics), objectives.tasks_of(metrics).context
    aim = f", and aims at {objectives.aim(objective)}" if objective.kind or objective.value else ""
    yield f"Their For you list comes from {described(metrics['served']['name'])}{aim}."
    if context:
        names = printable(" and the ".join(each.name for each in context))
        yield f"It changes with the {names}, if your site passes that on."
    if not objective.repeats and not objective.seen_kinds:
        yield "It holds only items that are new to them."
    elif own := metrics.get("own_items"):
        yield (
            f"{own['places']:.0%} of its places go to their own earlier items, and "
            f"{own['nothing_new']:.0%} of customers get nothing new."
        )
    else:
        yield "It may hold their own earlier items."
    best = objective.best_items
    fallback = "popular" if best == "trending" and not metrics["data"]["first_time"] else best
    weighed = ", weighed by value" if objective.value else ""
    yield f"Somebody unknown gets {meaning(fallback)}{weighed}."


def what_to_watch(metrics: Metrics) -> Iterator[str]:
    if metrics.get("own_items", {}).get("places", 0) > MOSTLY:
        yield "For you is mostly a reminder. To show new items, put Discover beside it."
    if newcomers := metrics.get("newcomers"):
        yield f"The test does not score the first choices of {counted(newcomers, 'new customer')}."
    for verdict, text in (
        ("worse", "The model lost, and a simple rule is served, for"),
        ("unclear", "No gain over a simple rule is proven for"),
    ):
        if names := [row.name for row in rows(metrics)[1:] if row.result["verdict"] == verdict]:
            yield f"{text}: {', '.join(names)}."
    lost = [row.name for row in objective_rows(metrics) if row.result["verdict"] == "worse"]
    if lost:
        yield f"The model lost to a simple rule for the objectives: {'; '.join(lost)}."
    yield "Past events cannot show how people react to new lists: test sales with live customers."
