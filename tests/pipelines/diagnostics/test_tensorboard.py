import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
from werkzeug.test import Client
from werkzeug.wrappers import Response

from recsys.pipelines.diagnostics.tensorboard import confined, named_logs
from tests.cli import command


def test_two_runs_with_a_timeline(shop_run, films_run, tmp_path):
    before = set(shop_run.rglob("*"))
    child = subprocess.Popen(
        command("board", shop_run, films_run, "--port", 0),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", child.stdout.readline())[0]
        with httpx.Client(base_url=f"{url}data/", trust_env=False, timeout=60) as client:
            plugins = client.get("plugins_listing").json()
            runs = client.get("runs").json()
            columns = client.get("plugin/hparams/experiment", params={"request": "{}"}).json()
            session = {"run": client.get("plugin/profile/runs").json()[0]}
            tools = client.get("plugin/profile/run_tools", params=session).json()
            session["tag"] = next(tool for tool in tools if tool.startswith("trace_viewer"))
            host = client.get("plugin/profile/hosts", params=session).json()[0]["hostname"]
            timeline = client.get("plugin/profile/data", params=session | {"host": host})
    finally:
        child.send_signal(signal.SIGTERM)
        _, logged = child.communicate(timeout=60)

    assert {run.partition("/")[0] for run in runs} >= {shop_run.name, films_run.name}
    shown = {column["name"] for column in columns["hparamInfos"]}
    assert "data.time" in shown and not shown & {"seed", "retrieval.epochs"}, "only what differs"
    assert columns["metricInfos"][0]["displayName"] == "NDCG"
    assert plugins["profile"]["enabled"] and plugins["projector"]["enabled"]
    assert timeline.json()["traceEvents"]
    assert (child.returncode, logged) == (0, "")
    assert set(shop_run.rglob("*")) == before
    assert not list(tmp_path.glob("recsys-board-*"))


def test_runs_of_one_name_are_told_apart(tmp_path):
    runs = [tmp_path / "monday" / "run", tmp_path / "friday" / "run"]
    for run in runs:
        (run / "logs").mkdir(parents=True)

    assert list(named_logs([*runs, Path(runs[0], "..", "run")])) == ["monday-run", "friday-run"]
    assert named_logs(runs[:1]) == {"run": runs[0] / "logs"}


def test_pages_are_kept_to_their_own_origin_and_capture_is_off():
    client = Client(confined(Response("page", headers={"Content-Security-Policy": "img-src *"})))

    theirs, ours = client.get("/?page").headers.getlist("Content-Security-Policy")

    assert theirs == "img-src *"
    assert ours.startswith("default-src 'self'") and "*" not in ours and "http" not in ours
    assert client.get("/data/plugin/profile/capture_profile").status_code == 403
