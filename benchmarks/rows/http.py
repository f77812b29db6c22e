"""`recsys serve` on loopback, beside `recsys recommend` on the same users."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench import Bench, Result, recsys
from benchmarks.stopwatch import CORES, Timing, less, median, rate
from benchmarks.table import Line, Target, figure, number

USERS_A_REQUEST, MOST_SECONDS, PATIENCE = 1000, 45, 300
Recommendations = dict[str, list[str]]


class Server:
    """A running `recsys serve`."""

    def __init__(self, pid: int, port: int) -> None:
        self._pid, self.port = pid, port

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def now(self) -> Timing:
        """The wall clock, and the CPU time of the server alone."""
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        ticks = int(fields[11]) + int(fields[12])
        return {"wall": time.perf_counter(), "cpu": ticks / os.sysconf("SC_CLK_TCK")}

    def resident_gib(self) -> float:
        pages = int(Path(f"/proc/{self._pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**30


@contextmanager
def serving(
    run: Path, log: Path, program: Sequence[str] = (), options: Sequence[str] = ()
) -> Iterator[Server]:
    program = program or (sys.executable, "-m", "recsys")
    words = [*program, "serve", str(run), "--port", "0", *options]
    deadline = time.monotonic() + PATIENCE
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as child:
        try:
            while not (ready := re.search(r"http://127\.0\.0\.1:(\d+)\D", log.read_text())):
                if child.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{log.read_text()}\nThe server did not start.")
                time.sleep(0.2)
            yield Server(child.pid, int(ready[1]))
        finally:
            child.terminate()


def _body(users: list[str]) -> bytes:
    return json.dumps({"users": [{"user_id": user} for user in users]}).encode()


def ask(connection: HTTPConnection, body: bytes) -> bytes:
    connection.request("POST", "/v1/recommend", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise SystemExit(f"The server answered {response.status}: {answer[:500]!r}")
    return answer


def in_bulk(server: Server, users: list[str]) -> tuple[Timing, Recommendations]:
    """Bodies are made and read outside the timing, since the client shares the cores."""
    starts = range(0, len(users), USERS_A_REQUEST)
    bodies = [_body(users[start : start + USERS_A_REQUEST]) for start in starts]
    began = server.now()

    def client(first: int) -> list[bytes]:
        with server.connect() as connection:
            return [
                ask(connection, body)
                for body in bodies[first::CORES]
                if time.perf_counter() - began["wall"] < MOST_SECONDS
            ]

    with ThreadPoolExecutor(CORES) as pool:
        answers = [answer for share in pool.map(client, range(CORES)) for answer in share]
    timing = less(server.now(), began)
    results = (result for answer in answers for result in json.loads(answer)["results"])
    return timing, {r["user_id"]: [item["item_id"] for item in r["items"]] for r in results}


def one_by_one(server: Server, users: list[str]) -> Result:
    seconds, deadline = [], time.perf_counter() + MOST_SECONDS
    with server.connect() as connection:
        for body in (_body([user]) for user in users):
            if (start := time.perf_counter()) > deadline:
                break
            ask(connection, body)
            seconds.append(time.perf_counter() - start)
    middle, tail = 1000 * np.percentile(seconds, [50, 99])
    return {"requests": len(seconds), "median_ms": middle, "p99_ms": tail}


def in_batch(run: Path, users: list[str], folder: Path) -> tuple[Timing, Recommendations]:
    ids, out = folder / "users.csv", folder / "lists.parquet"
    pd.DataFrame({"user_id": users}).to_csv(ids, index=False)
    timing = recsys("recommend", run, "--user-ids", ids, "--out", out)
    lists: Recommendations = {}
    table = pd.read_parquet(out).sort_values("rank", kind="stable")
    for user, item in zip(table.user_id.tolist(), table.item_id.tolist(), strict=True):
        lists.setdefault(user, []).append(item)
    return timing, lists


def measure(bench: Bench) -> Result:
    (run, _), folder = bench.trained("large"), bench.folder("http")
    many, single, starts = bench.size((200_000, 2000, 3), (3000, 100, 1))
    known = pd.read_csv(bench.log("large"), usecols=["user_id"], dtype=str).user_id
    users = known.drop_duplicates().sample(many + single, random_state=0).tolist()
    with serving(run, folder / "server.log") as server:
        timing, served = in_bulk(server, users[:many])
        latency = one_by_one(server, users[many:])
    whole, written = in_batch(run, list(served), folder)
    return {
        "users": len(served),
        "clients": CORES,
        "http": timing,
        "latency": latency,
        "recommend": whole,
        "start_up": median(in_batch(run, users[:1], folder)[0] for _ in range(starts)),
        "same": sum(items == written.get(user) for user, items in served.items()) / len(served),
    }


def lines(result: Result) -> list[Line]:
    users, latency = result["users"], result["latency"]
    return [
        Line(
            f"HTTP, {USERS_A_REQUEST:,} users a request",
            "users/s",
            rate(users, result["http"]),
            "`recommend`",
            rate(users, less(result["recommend"], result["start_up"])),
            Target(least=0.6),
            f"{result['same']:.1%} of lists identical. One user a request: median "
            f"{number(latency['median_ms'])} ms, 99th percentile {number(latency['p99_ms'])} ms",
        )
    ]


def method(result: Result) -> str:
    return (
        f"{result['users']:,} random users of the large log, each asked for once, in random order, "
        f"over {result['clients']} connections from the same machine. CPU time is the server's. "
        "Start-up counts on neither side: the server is timed once it listens, and the "
        f"{figure(result['start_up'], 's')} that `recommend` takes for one user are taken off its "
        f"{figure(result['recommend'], 's')}. Latency is that of {result['latency']['requests']:,} "
        "requests for other users, one after another on one connection."
    )
