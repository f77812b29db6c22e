"""Names and figures as people read them, for the terminal and the report alike."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from recsys.evaluation.results import Interval, system_name

_LABELS = {
    "next_item": "Next-item rule",
    "retrieval": "Retrieval alone",
    "click_rate": "Click rate",
    "recent_click_rate": "Recent click rate",
    "item_rating": "Mean rating",
}
OURS = ("final", "retrieval")
METRICS = {
    "ndcg@10": "NDCG",
    "recall@10": "Recall",
    "hit_rate@10": "Hit rate",
    "mrr@10": "MRR",
    "coverage@10": "Coverage",
    "novelty@10": "Novelty",
}
MAIN_METRIC = "ndcg@10"
VALUE, AUC, RMSE = "value@10", "auc", "rmse"
"""Only for an objective with a value, for shown lists, and for ratings."""

# Control characters, line separators, overrides of writing direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    r"""A user's text on one line, with nothing that a terminal would obey.

    >>> print(printable("Tea\x1b[2J\n"))
    Tea\x1b[2J\n
    """
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def label(system: str, final: str = "Final list") -> str:
    """A system's or a candidate source's name in a table."""
    name = final if system == "final" else _LABELS.get(system) or system_name(system)
    return printable(name[:1].upper() + name[1:])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float | None, metric: str = MAIN_METRIC) -> str:
    """
    >>> figure(0.25), figure(0.25, "coverage@10"), figure(None)
    ('0.2500', '25.0%', '-')
    """
    if value is None:
        return "-"
    if metric in ("coverage@10", "hit_rate@10", "recall@10"):
        return f"{value:.1%}"
    return format(value, {"novelty@10": ".1f", VALUE: ",.2f"}.get(metric, ".4f"))


def measure(metric: str) -> str:
    """
    >>> measure("ndcg@10"), measure("precision@100"), measure("rmse")
    ('NDCG@10', 'Precision@100', 'RMSE')
    """
    stem, at, depth = metric.partition("@")
    return f"{METRICS.get(metric, stem.capitalize())}@{depth}" if at else metric.upper()


def measures(result: Mapping[str, Any]) -> dict[str, str]:
    """The figures that the final list has, with their names. The first gives the verdict."""
    every = {VALUE: "Value", MAIN_METRIC: METRICS[MAIN_METRIC], AUC: "AUC"} | METRICS
    return {metric: name for metric, name in every.items() if metric in result["systems"]["final"]}


def decisive(result: Mapping[str, Any]) -> str:
    return result.get("metric") or next(iter(measures(result)))


def is_on_shown_lists(result: Mapping[str, Any]) -> bool:
    return AUC in result["systems"]["final"]


def gain(result: Mapping[str, Any]) -> float | None:
    """The difference from the best baseline, as a share of that one's figure."""
    if not (comparison := result["comparison"]):
        return None
    baseline = result["systems"][comparison["baseline"]][decisive(result)]["value"]
    return comparison["difference"]["value"] / baseline if baseline else None


def signed_interval(difference: Interval) -> str:
    """
    >>> signed_interval({"value": 0.01, "low": -0.002, "high": 0.022})
    '+0.0100 (-0.0020 to +0.0220)'
    """
    value, low, high = difference["value"], difference["low"], difference["high"]
    return f"{value:+.4f} ({'too few users' if low is None else f'{low:+.4f} to {high:+.4f}'})"


def beside_the_rule(result: Mapping[str, Any]) -> str:
    """What ends a sentence about some lists."""
    share = gain(result)
    by = "" if share is None else f" by {abs(share):.0%}"
    return {
        "better": f"beat the best simple rule{by}",
        "worse": f"lose to a simple rule{by}",
        "unclear": "show no proven gain over a simple rule",
    }[result["verdict"]]


def duration(seconds: float) -> str:
    """
    >>> duration(1.26), duration(59.7), duration(4000)
    ('1.3 s', '1 min 0 s', '1 h 6 min')
    """
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def ordered_systems(result: Mapping[str, Any]) -> list[str]:
    """Our two, and then the others, best first."""
    systems, metric = result["systems"], decisive(result)

    def place(name: str) -> float:
        value = systems[name].get(metric, {}).get("value") or 0
        return value if metric == RMSE else -value

    baselines = sorted((name for name in systems if name not in OURS), key=place)
    return [*(name for name in OURS if name in systems), *baselines]


def period(data: Mapping[str, Any]) -> str | None:
    if not data["first_time"]:
        return None
    first, last = data["first_time"][:10], data["last_time"][:10]
    return first if first == last else f"{first} to {last}"


def judged_on(result: Mapping[str, Any]) -> str:
    """The events on which the figures were measured."""
    is_shown = is_on_shown_lists(result)
    if result["window"] == "later":
        return f"{'the lists shown' if is_shown else 'events'} after training"
    split = result["split"]
    start = split[f"{result['window']}_from"]
    events = "each user's last event"
    if start and split["window_days"]:
        days = split["window_days"]
        span = f"{days:.3g} days" if days >= 2 else f"{days * 24:.3g} hours"
        events = f"the last {span}, from {start[:10]}"
        hours = split.get("horizon_hours")
        if is_shown:
            events = f"the lists shown in {events}"
        elif split.get("requests") == "next_basket":
            events = f"the next event of sessions in {events}"
        elif hours and hours < 23.99 * days:
            events = f"the next {hours:.3g} hours at moments in {events}"
    return events if result["window"] == "test" else f"{events} (validation)"


def index_text(index: dict[str, Any]) -> str:
    kind = "Exact search" if index["kind"] == "exact" else "ScaNN, scoring every item"
    if index["partitioned"]:
        kind = f"ScaNN, searching {index['leaves_searched']:,} of {index['leaves']:,} partitions"
    return f"{kind}; measured recall {index['recall']:.3f} (target {index['target']:g})."


def item_name(item: dict[str, Any]) -> str:
    return printable(item["title"] or item["item_id"])


def conclusion(result: Mapping[str, Any]) -> str:
    """What is served, why, and what the test says of it, as one statement."""
    name, scores = result["served"]["name"], result["served"]["validation"]
    simple = {each: value for each, value in scores.items() if each not in ("ranker", "blend")}
    served = {"ranker": "The ranker", "retrieval": "Retrieval alone"}.get(
        name, f"The baseline {system_name(name)}"
    )
    if name == "blend":
        served = f"A blend of the ranker and {system_name(max(simple, key=simple.__getitem__))}"
    why = "it scored highest on validation"
    if "ranker" not in scores:
        why = "there were too few validation users to train a ranker"
    elif scores.get(name, 0) < max(scores.values()):
        why = "validation showed nothing to be clearly better"
    is_rival = result["users"] and name == result["comparison"]["baseline"]
    if is_rival and result["verdict"] == "worse":
        why = "the list that validation chose lost to it"
    choice = f"{served} is served because {why}"
    if is_rival:
        choice += ", so the models add nothing to these lists"
    elif "ranker" in scores and result["window"] != "validation":
        events = "the test" if result["window"] == "test" else "the new events"
        choice += {
            "better": f", and its lead holds up on {events}",
            "worse": f", but it does not hold up on {events}",
            "unclear": f", but {events} cannot confirm a lead",
        }[result["verdict"]]
    return printable(f"{choice}. {result['verdict_text']}")


def update_lines(update: Mapping[str, Any]) -> dict[str, str]:
    """What an update took in, and how that differs from what is usual."""
    nouns = ("event", "user", "item")
    taken = ", ".join(counted(update[f"new_{noun}s"], noun) for noun in nouns)
    more = {"late": "of the events came late", "known": "more were known already"}
    taken += "".join(
        f"; {n:,} {text}" for key, text in more.items() if (n := update[f"{key}_events"])
    )
    lines = {"New": taken}
    for name, title, form in (
        ("volume", "Volume", "{:,.0f} events"),
        ("unknown_items", "Unknown items", "{:.1%} of events"),
        ("quality", "Lead over baseline", "{:+.0%}"),
    ):
        drift = update["drift"][name]
        if drift["value"] is not None:
            usual = "" if drift["usual"] is None else f"; usually {form.format(drift['usual'])}"
            lines[title] = form.format(drift["value"]) + usual + " (drift)" * drift["drifted"]
    due = f"Due: {'; '.join(update['reasons'])}" if update["reasons"] else "Not due"
    return lines | {"Full training": f"{due}. This is update {update['number']:,} since the last."}


class PlacementRow(NamedTuple):
    """One row of a site, or one objective, beside its best baseline, as cells of a table."""

    name: str
    served: str
    measure: str
    ours: str
    baseline: str
    theirs: str
    verdict: str


def placement_rows(result: Mapping[str, Any]) -> list[PlacementRow]:
    placements = result.get("placements", {})
    return [placement_row(name.capitalize(), each) for name, each in placements.items()]


def placement_row(name: str, result: Mapping[str, Any]) -> PlacementRow:
    metric, systems = result["metric"], result["systems"]
    baseline = result["comparison"]["baseline"] if result["comparison"] else None
    return PlacementRow(
        name=name,
        served=label(result["served"]["name"]),
        measure=measure(metric),
        ours=figure(systems["final"][metric]["value"] if baseline else None, metric),
        baseline=label(baseline) if baseline else "",
        theirs=figure(systems[baseline][metric]["value"] if baseline else None, metric),
        verdict=result["verdict"],
    )
