"""The report's charts, as SVG to inline. Of a user's text, they hold only the kinds of event."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recsys.pipelines.reporting import wording
from recsys.pipelines.reporting.wording import MAIN_METRIC, figure, label

INK, FAINT, RULE = "#1c2430", "#5b6675", "#e2e6ec"
COLOURS = {"final": "#1f5fbf", "retrieval": "#8db3e8"}
BASELINE, LINE = "#b4bcc8", COLOURS["final"]
STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def draw_charts(metrics: Mapping[str, Any]) -> dict[str, Markup]:
    """Each chart for which there are figures, by its name."""
    charts: dict[str, Markup] = {}
    if metrics["users"]:
        title = f"{wording.measure(wording.decisive(metrics))} of each system"
        with chart_axes(charts, "quality", title, 0.36) as axes:
            _bars(axes, metrics)
    for name in ("retrieval", "ranker"):
        points = [point for point in metrics["curves"][name] if point["phase"] == "train"]
        if measured := [point for point in points if point.get(MAIN_METRIC) is not None]:
            with chart_axes(charts, f"{name}_quality", f"NDCG@10 of {name} by epoch") as axes:
                _curve(axes, measured, MAIN_METRIC)
                _draw_best(axes, _validation_scores(metrics, name))
        if points:
            with chart_axes(charts, f"{name}_loss", f"Loss of {name} by epoch") as axes:
                _curve(axes, points, "loss")
    return charts


@contextmanager
def chart_axes(
    charts: dict[str, Markup], name: str, title: str, left: float = 0.13
) -> Iterator[Axes]:
    """What is drawn on these axes becomes `charts[name]`."""
    # The salt keeps the ids of one chart apart from the others', and the same in every run.
    with (
        matplotlib.style.context(["default", STYLE | {"svg.hashsalt": name}]),
        warnings.catch_warnings(),
    ):
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas, text = Figure(figsize=(5.4, 2.7)), io.StringIO()
        yield canvas.add_axes((left, 0.17, 0.98 - left, 0.8))
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        canvas.savefig(text, format="svg", metadata=blank, transparent=True)
    svg = text.getvalue()
    body = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index(">", svg.index("<svg")) + 1 :])
    body = re.sub(r"<style.*?</style>", "", body, flags=re.DOTALL)
    opening = f'<svg viewBox="0 0 388.8 194.4" role="img" aria-label="{escape(title)}">'
    charts[name] = Markup(opening + body)


def _bars(axes: Axes, metrics: Mapping[str, Any]) -> None:
    names, metric = wording.ordered_systems(metrics), wording.decisive(metrics)
    figures = [metrics["systems"][name][metric] for name in names]
    values, lows, highs = ([each[key] for each in figures] for key in ("value", "low", "high"))
    places = range(len(names))
    axes.barh(places, values, 0.62, color=[COLOURS.get(name, BASELINE) for name in names])
    axes.hlines(places, lows, highs, color=INK, linewidth=1.2)
    for place, value, high in zip(places, values, highs, strict=True):
        text = figure(value, metric)
        axes.annotate(text, (high, place), (5, 0), textcoords="offset points", va="center")
    labels = [textwrap.shorten(label(name, "For you"), 26, placeholder="…") for name in names]
    axes.set_yticks(places, labels, color=INK)
    axes.set(xlim=(0, 1.25 * max(highs) or 1), ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel(wording.measure(metric))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="x")


def _curve(axes: Axes, points: list[dict[str, Any]], key: str) -> None:
    epochs, values = [point["epoch"] for point in points], [point[key] for point in points]
    axes.plot(epochs, values, color=LINE, linewidth=2, marker="o", markersize=3.5)
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.margins(y=0.15)
    axes.grid(axis="y")


def _validation_scores(metrics: Mapping[str, Any], model: str) -> dict[str, float]:
    """The other systems' quality, on the users that this model was validated on."""
    if model == "ranker":
        scores = metrics["served"]["validation"]
    else:
        scores = {name: each[MAIN_METRIC] for name, each in metrics["curves"]["baselines"].items()}
    return {
        name: value
        for name, value in scores.items()
        if name not in ("ranker", "blend") and value is not None
    }


def _draw_best(axes: Axes, baselines: dict[str, float]) -> None:
    if baselines:
        best = max(baselines, key=baselines.__getitem__)
        line = axes.axhline(baselines[best], color=FAINT, linestyle="--", linewidth=1.2)
        axes.annotate(label(best), (0.01, 1), (0, 4), line, "offset points", color=FAINT)
        axes.autoscale_view()
