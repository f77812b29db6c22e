"""What users wait for, beside another release: single HTTP requests, and a command's start.

python -m benchmarks.latency RUN --other COMMAND --other-run RUN
"""

import argparse
import asyncio
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.rows.http import Server, serving
from benchmarks.stopwatch import Timing, command, less, median, rate
from benchmarks.table import HEADER, Line, Target, markdown, number

CALLERS = 32
FILTER = "some=hash(item_id) % 100000 < $n"
"""It fits any catalogue. Requests keep a tenth to nine tenths of the items."""
ONE, MANY = "One request for one user", f"Requests from {CALLERS} callers"


@dataclass(frozen=True)
class Side:
    """A `recsys` command, and a run that it has trained."""

    words: list[str]
    run: Path

    @property
    def users(self) -> list[str]:
        return pq.read_table(self.run / "bundle/users.parquet", columns=["user_id"])[0].to_pylist()


@dataclass(frozen=True)
class Load:
    """Callers who each send their next request as soon as the last is answered."""

    timing: Timing
    seconds: list[float]

    @property
    def latency(self) -> Timing:
        cpu = self.timing["cpu"] / len(self.seconds)
        return {"wall": 1000 * float(np.median(self.seconds)), "cpu": 1000 * cpu}

    @property
    def rate(self) -> Timing:
        return rate(len(self.seconds), self.timing)

    @property
    def tail(self) -> str:
        middle, tail = 1000 * np.percentile(self.seconds, [50, 99])
        return f"median {number(middle)} ms, 99th percentile {number(tail / middle)} times that"


def bodies(users: list[str], varied: bool) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    while True:
        body: dict[str, object] = {"users": [{"user_id": users[rng.integers(len(users))]}]}
        if varied:
            body |= {"filter": "some", "params": {"n": int(rng.integers(10_000, 90_000))}}
        yield json.dumps(body).encode()


async def _call(port: int, sent: Iterator[bytes], until: float) -> list[float]:
    """Bare HTTP, since the client shares the server's cores."""
    (reader, writer), seconds = await asyncio.open_connection("127.0.0.1", port), []
    head = b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    while time.perf_counter() < until:
        body, start = next(sent), time.perf_counter()
        writer.write(head % len(body) + body)
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        answer = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        if headers.split()[1] != b"200":
            raise SystemExit(f"The server answered {headers[:12]!r}: {answer[:500]!r}")
        seconds.append(time.perf_counter() - start)
    writer.close()
    return seconds


def load(server: Server, sent: Iterator[bytes], callers: int, seconds: float) -> Load:
    async def together() -> list[list[float]]:
        until = time.perf_counter() + seconds
        return await asyncio.gather(*(_call(server.port, sent, until) for _ in range(callers)))

    began = server.now()
    taken = [each for caller in asyncio.run(together()) for each in caller]
    return Load(less(server.now(), began), taken)


def over_http(sides: list[Side], rounds: int, seconds: float) -> list[Line]:
    """Each kind of load on each side takes its turn, and the round with the median rate counts."""
    loads: dict[tuple[int, int, bool], list[Load]] = {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        servers = [
            stack.enter_context(serving(s.run, Path(folder, str(n)), s.words, ["--filter", FILTER]))
            for n, s in enumerate(sides)
        ]
        sent = [[bodies(side.users, varied) for varied in (False, True)] for side in sides]
        kinds = [(n, c, varied) for c in (1, CALLERS) for varied in (False, True) for n in (0, 1)]
        for n, callers, varied in kinds * rounds:
            found = load(servers[n], sent[n][varied], callers, seconds)
            loads.setdefault((n, callers, varied), []).append(found)
    one, other, varied, other_varied, many, others, many_varied, others_varied = (
        sorted(loads[kind], key=lambda each: each.rate["wall"])[rounds // 2] for kind in kinds
    )
    ratio = number(other_varied.latency["wall"] / other.latency["wall"])
    plain = "a plain one", one.latency, Target(most=1.5), f"the other's ratio: {ratio}"
    beside = "other", others_varied.rate, Target(least=1), many_varied.tail
    return [
        Line(ONE, "ms", one.latency, "other", other.latency, Target(most=1 / 3), one.tail),
        Line(f"{ONE}, with varying `params`", "ms", varied.latency, *plain),
        Line(MANY, "a second", many.rate, "other", others.rate, Target(least=10), many.tail),
        Line(f"{MANY}, with varying `params`", "a second", many_varied.rate, *beside),
    ]


def in_turns(sides: list[Side], rounds: int, words: Callable[[Side], list[object]]) -> list[Timing]:
    timings = [[command(*side.words, *words(side)) for side in sides] for _ in range(rounds)]
    return [median(own) for own in zip(*timings, strict=True)]


def commands(sides: list[Side], rounds: int, large: Path | None) -> list[Line]:
    ours, other = in_turns(sides, rounds, lambda side: ["trending", side.run])
    lines = [Line("`trending`", "s", ours, "other", other, Target(most=1 / 5))]
    sides = sides + ([Side(sides[0].words, large)] if large else [])
    ours, other, *more = in_turns(
        sides, rounds, lambda side: ["recommend", side.run, "--user", side.users[0]]
    )
    work = "`recommend --user`"
    lines.append(Line(work, "s", ours, "other", other, Target(most=1 / 1.5)))
    return lines + [Line(f"{work}, large run", "s", t, "RUN", ours, Target(most=1)) for t in more]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--other", required=True, help="the other release's `recsys` command")
    parser.add_argument("--other-run", type=Path, required=True, help="its run on the same log")
    parser.add_argument("--large", type=Path, help="a run with many more users")
    parser.add_argument("--only", choices=["http", "commands"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each load in each round")
    options = parser.parse_args()
    sides = [
        Side([sys.executable, "-m", "recsys"], options.run.resolve()),
        Side(["env", "-u", "PYTHONPATH", *shlex.split(options.other)], options.other_run.resolve()),
    ]
    lines = [] if options.only == "commands" else over_http(sides, options.rounds, options.seconds)
    if options.only != "http":
        lines += commands(sides, options.rounds, options.large and options.large.resolve())
    print(markdown(HEADER, (line.cells() for line in lines)))
    print("\nIn brackets is the same figure by the server's or the command's CPU time.")


if __name__ == "__main__":
    main()
