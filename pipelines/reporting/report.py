"""`report.html`: one page that needs no network, for someone who decides whether to ship."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from recsys.pipelines.reporting import advice, objectives, wording
from recsys.pipelines.reporting.data_facts import data_facts, left_out_notices
from recsys.pipelines.reporting.wording import label
from recsys.serving.registry.gate import loss_of
from recsys.storage import replacing

TEMPLATES = Path(__file__).parent / "templates"


def write_report(path: Path, metrics: Mapping[str, Any]) -> None:
    from recsys.pipelines.reporting.charts import draw_charts

    page = _render(
        "report.html",
        metrics,
        advice=advice,
        left_out=left_out_notices(metrics["data"]),
        objectives=objectives,
        systems=wording.ordered_systems(metrics),
        charts=draw_charts(metrics),
        facts=data_facts(metrics["data"]),
    )
    with replacing(path) as file:
        file.write(page.encode())


def notebook_summary(metrics: Mapping[str, Any], folder: str) -> str:
    """The verdict and the figures, as a fragment of HTML."""
    return _render("notebook.html", metrics, folder=folder)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def _render(name: str, metrics: Mapping[str, Any], **more: object) -> str:
    notices = [*left_out_notices(metrics["data"]), *metrics["data"]["notices"], *metrics["notices"]]
    return template(name).render(
        run=metrics,
        words=wording,
        headline=headline(metrics),
        placements=wording.placement_rows(metrics) + objectives.table_rows(metrics),
        notices=list(dict.fromkeys(notices)),
        **more,
    )


def headline(metrics: Mapping[str, Any]) -> str:
    if metrics["verdict"] == "better":
        return "The model beats the best baseline"
    if loss := loss_of(metrics):
        return f"The model loses to a baseline: {label(loss['baseline'])}"
    return "It is not clear that the model beats the baselines"
