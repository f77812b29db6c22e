"""`recsys doctor`."""

import json
from dataclasses import asdict

import typer
from rich.table import Column, Table
from rich.text import Text

from recsys.pipelines.cli.commands.options import Json, Verbose
from recsys.pipelines.reporting.terminal import TerminalProgress, console, print_layout, printable
from recsys.pipelines.reporting.wording import counted

STYLES = {"ok": "green", "absent": "yellow", "warning": "yellow", "fault": "bold red"}


def doctor(as_json: Json = False, verbose: Verbose = False) -> None:
    """Check the installation, and give the remedy for each fault."""
    from recsys.pipelines.diagnostics.doctor import run_checks

    findings = run_checks(TerminalProgress(bars=not verbose), verbose=verbose)
    faults = sum(finding.status == "fault" for finding in findings)
    if as_json:
        print(json.dumps({"ok": not faults, "checks": list(map(asdict, findings))}, indent=2))
    else:
        columns = Column(no_wrap=True), Column(style="bold", no_wrap=True), Column(overflow="fold")
        table, out = Table.grid(*columns, padding=(0, 2)), console()
        for each in findings:
            remedy = (f"\n{each.remedy}" if each.remedy else "", "cyan")
            detail = Text.assemble(printable(each.detail), remedy)
            table.add_row(Text(each.status, STYLES[each.status]), each.name, detail)
        print_layout(out, table)
        out.print(f"\nFound {counted(faults, 'fault')}." if faults else "\nThe installation works.")
    raise typer.Exit(1 if faults else 0)
