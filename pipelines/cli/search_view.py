"""What the terminal shows of the search of `recsys tune`."""

from rich.console import Console
from rich.table import Column

from recsys.evaluation.results import SearchResult
from recsys.pipelines.cli.comparison_view import lead_cell
from recsys.pipelines.cli.result_view import heading, plain_table
from recsys.pipelines.reporting.terminal import print_layout
from recsys.pipelines.reporting.wording import figure
from recsys.pipelines.tuning.outcome import changes


def show_search(out: Console, search: SearchResult) -> None:
    heading(out, "Trials, on validation")
    headers = "Trial", "NDCG@10", "Lead (95% interval)"
    table = plain_table(*(Column(h, no_wrap=True) for h in headers), Column("Changed settings"))
    for trial in search["trials"]:
        table.add_row(
            str(trial["number"]),
            figure(trial["validation"]) if trial["state"] == "complete" else trial["state"],
            lead_cell(trial["lead"]),
            changes(trial["settings"], search["trials"][0]["settings"]),
            style="bold cyan" if trial["number"] == search["winner"] else "",
        )
    print_layout(out, table)
    out.print(f"\n{search['text']}")
