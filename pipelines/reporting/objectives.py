"""What a run's lists are for, and what it took from impressions and context, in plain words.

The metrics of an earlier release, and the result of `evaluate`, have none of this.
"""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from recsys.data.tasks import ANY, Objective, Tasks
from recsys.ingest.infer.event_names import PURCHASE, usual_weight
from recsys.pipelines.reporting import wording
from recsys.pipelines.reporting.wording import label, printable

Metrics = Mapping[str, Any]

SHOWN_POSITIONS = 10
"""Attention has all but levelled off by then."""


class Tested(NamedTuple):
    """An objective, asked with or without the context, and its verdict."""

    name: str
    purpose: str
    options: str
    """Those of `recsys recommend` that ask for it."""
    result: Metrics


def tasks_of(metrics: Metrics) -> Tasks:
    return Tasks.model_validate(metrics.get("tasks", {}))


def own_objective(metrics: Metrics) -> Objective:
    return tasks_of(metrics).own(metrics.get("repeats", False))


def aim(objective: Objective) -> str:
    """
    >>> aim(Objective()), aim(Objective(name="add_to_cart", kind=2, value="margin"))
    ('any positive event', 'the expected “margin” of the event “add to cart”')
    """
    if objective.task == "rating":
        return "the predicted rating"
    event = f"the event “{objective.name.replace('_', ' ')}”"
    event = event if objective.kind else "any positive event"
    return printable(f"the expected “{objective.value}” of {event}" if objective.value else event)


def others(metrics: Metrics) -> list[Tested]:
    """All but the run's own: the strongest kind of event first, and then those in context."""
    tasks, found = tasks_of(metrics), []
    context = _context_options(tasks)
    for key, more in (("objectives", []), ("in_context", context)):
        for each in reversed(tasks.objectives):
            is_own = each == tasks.objectives[0]
            if each.name not in metrics.get(key, {}) or (is_own and not more):
                continue
            name = "For you" if is_own else "Any event" if each.name == ANY else label(each.name)
            purpose = f"Lists for {aim(each)}."
            if more:
                name += ", in context"
                purpose += " Tested on the very next choice, with its moment told."
            options = [] if is_own else ["--objective", shlex.quote(each.name)]
            asked = printable(" ".join(options + more))
            found.append(Tested(name, purpose, asked, metrics[key][each.name]))
    return found


def table_rows(metrics: Metrics) -> list[wording.PlacementRow]:
    return [wording.placement_row(each.name, each.result) for each in others(metrics)]


def _context_options(tasks: Tasks) -> list[str]:
    columns = [each.name for each in tasks.context if isinstance(each.source, int)]
    timed = ["--at TIME"] * (len(columns) < len(tasks.context))
    return [*(f"--context {shlex.quote(f'{name}=VALUE')}" for name in columns), *timed]


def purchases(metrics: Metrics) -> tuple[str, Metrics] | None:
    """The setting that would make purchases the run's own objective, and their verdict."""
    for each in reversed(tasks_of(metrics).objectives[1:]):
        if each.kind and usual_weight(each.name) == PURCHASE:
            setting = shlex.quote(f"objective.event={each.name}")
            return f"--set {printable(setting)}", metrics["objectives"][each.name]
    return None


def attention(metrics: Metrics) -> tuple[float, ...]:
    """By position from the top. Empty if the log does not tell positions."""
    facts = tasks_of(metrics).impressions
    return facts.attention[:SHOWN_POSITIONS] if facts and len(facts.attention) > 1 else ()


def shown_text(metrics: Metrics) -> str:
    """Empty unless the verdict is on the lists that were shown."""
    if not wording.is_on_shown_lists(metrics):
        return ""
    position = ", with the effect of position taken out" if attention(metrics) else ""
    return (
        f"The figures are for putting the shown lists in order{position}. They do not compare "
        "with figures for the whole catalogue."
    )


def context_text(metrics: Metrics) -> str:
    """Empty where the log has no context, and the time of day and week tells nothing."""
    if "tasks" not in metrics:
        return ""
    used = [each.name for each in tasks_of(metrics).context]
    useless = [name for name in metrics["data"]["context"] if name not in used]
    said = {"Lists depend on": used, "Left out, as no effect on choices was found": useless}
    sentences = [f"{what}: {', '.join(names)}." for what, names in said.items() if names]
    if result := metrics["in_context"].get(own_objective(metrics).name):
        sentences.append(f"Told the moment, the lists {wording.beside_the_rule(result)}.")
    return printable(" ".join(sentences))


def facts(metrics: Metrics) -> dict[str, str]:
    """Labelled lines, of which a plain run has none."""
    own, shares = own_objective(metrics), enumerate(attention(metrics), 1)
    lines = {
        "Lists for": aim(own) if own.kind or own.value else "",
        "Impressions": shown_text(metrics),
        "Attention": ", ".join(
            f"{share:.0%} at {'position ' * (n == 1)}{n}" for n, share in shares
        ),
        "Context": context_text(metrics),
    }
    return {name: line for name, line in lines.items() if line}
