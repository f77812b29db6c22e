"""Runs a peer in an environment of its own, which uv makes on first use."""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.bench import Bench, Result, save
from benchmarks.stopwatch import command

PACKAGES = {
    "rectools": (
        "rectools[torch]==0.19.0",
        "torch==2.13.0",
        "pytorch-lightning==2.5.2",
        "numpy==1.26.4",
        "pandas==2.3.3",
    ),
    "search": ("faiss-cpu==1.16.1", "implicit==0.7.3", "numpy==2.4.6", "scipy==1.17.1"),
}
ENVIRONMENTS = {"sasrec": "rectools", "als": "search", "ivf": "search"}


def interpreter(bench: Bench, peer: str) -> Path:
    if shutil.which("uv") is None:
        raise SystemExit("The peers are installed with uv. Run `pip install uv`.")
    name = ENVIRONMENTS[peer]
    python = bench.peers / name / "bin/python"
    if not python.exists():
        command("uv", "venv", "--no-project", "--python", sys.executable, bench.peers / name)
    # In the checkout, uv would hold the peer to this project's pins.
    command("uv", "pip", "install", "--python", python, *PACKAGES[name], cwd=bench.peers)
    return python


def run_peer(bench: Bench, peer: str, folder: Path, **settings: object) -> Result:
    """The peer reads its inputs and `settings.json` in `folder`, and writes `peer.json` there."""
    save(folder / "settings.json", settings)
    timing = command(interpreter(bench, peer), "-m", f"benchmarks.peers.{peer}", folder)
    return json.loads((folder / "peer.json").read_bytes()) | {"process": timing}
