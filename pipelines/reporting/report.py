"""`report.html`: one page that needs no network, for someone who decides whether to ship."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from recsys.pipelines.reporting import wording
from recsys.pipelines.reporting.charts import draw_charts
from recsys.pipelines.reporting.data_facts import data_facts
from recsys.pipelines.reporting.wording import MAIN_METRIC, SYSTEMS
from recsys.storage import replacing

TEMPLATES = Path(__file__).parent / "templates"


def write_report(path: Path, metrics: Mapping[str, Any]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        run=metrics,
        words=wording,
        headline=headline(metrics),
        gain=_gain(metrics),
        systems=wording.ordered_systems(metrics),
        charts=draw_charts(metrics),
        facts=data_facts(metrics["data"]),
        notices=list(dict.fromkeys([*metrics["data"]["notices"], *metrics["notices"]])),
    )
    with replacing(path) as file:
        file.write(page.encode())


def headline(metrics: Mapping[str, Any]) -> str:
    if metrics["verdict"] == "better":
        return "The model beats the best simple rule"
    if metrics["verdict"] == "worse":
        return f"The model loses to a simple rule: {SYSTEMS[metrics['comparison']['baseline']]}"
    return "It is not clear that the model beats the simple rules"


def _gain(metrics: Mapping[str, Any]) -> float | None:
    """The final list's lead, as a share of the best baseline's quality."""
    if not (comparison := metrics["comparison"]):
        return None
    baseline = metrics["systems"][comparison["baseline"]][MAIN_METRIC]["value"]
    return comparison["difference"]["value"] / baseline if baseline else None
