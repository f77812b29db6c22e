"""Times the explorer's pages: `python -m benchmarks.explorer RUN`.

With `--enlarge`, the model of `recsys demo` is given a million generated users and, as today's
catalogue, 500,000 generated items. It was not trained on those, so they are searched exactly and
not through ScaNN.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from starlette.testclient import TestClient

from benchmarks.stopwatch import median, timed
from recsys.data.histories import Histories
from recsys.data.synthetic import generate_shop
from recsys.pipelines.progress import Progress
from recsys.serving.bundle import manifest
from recsys.serving.bundle.forgotten import Forgotten
from recsys.serving.bundle.users import read_features, write_users
from recsys.serving.engine.inputs import InputPaths
from recsys.serving.explorer.app import create_app
from recsys.serving.http.named_rules import NamedRules
from recsys.serving.http.startup import Sources, load

USERS, ITEMS, EVENTS_OF_A_USER = 1_000_000, 500_000, 10
DAY, REPEATS = 86_400_000_000, 5


def enlarged(run: Path, folder: Path, users: int = USERS, items: int = ITEMS) -> InputPaths:
    bundle = shutil.copytree(run / "bundle", folder / "bundle")
    contents, rng = manifest.read_manifest(bundle), np.random.default_rng(0)
    trained = pq.read_table(bundle / manifest.ITEMS)
    more = generate_shop(users=100, items=items - len(trained), events=1000).items
    pq.write_table(pa.concat_tables([trained, more.cast(trained.schema)]), folder / "items.parquet")

    features = read_features(bundle / manifest.USERS)[0]
    features = features.take(rng.integers(len(features), size=users))
    features = features.set_column(0, "user_id", pa.array(f"u{n:08}" for n in range(users)))
    shape = users, EVENTS_OF_A_USER
    histories = Histories(
        np.arange(users + 1) * EVENTS_OF_A_USER,
        rng.integers(len(trained), size=shape, dtype=np.int32).ravel(),
        contents.serving.end + np.sort(rng.integers(-90 * DAY, 0, shape)).ravel(),
        rng.choice(np.float32([1, 2, 4]), shape).ravel(),
    )
    write_users(bundle / manifest.USERS, features, [histories], np.ones(users, bool), Forgotten())
    (bundle / manifest.MANIFEST).unlink()
    files = manifest.checksums(bundle)
    manifest.write_manifest(bundle, contents.model_copy(update={"files": files}))
    return InputPaths(str(bundle), items=str(folder / "items.parquet"))


def addresses(user: str, item: str, letter: str) -> dict[str, tuple[str, dict[str, str]]]:
    customer, is_it = {"user": user}, f"item_id = '{item}'"
    return {
        "The first page": ("/", {}),
        "Search, one letter": ("/search", {"q": letter}),
        "Search, three words": ("/search", {"q": f"basic {letter} navy"}),
        "Search for a customer": ("/search", {"q": user}),
        "A customer": ("/customer", customer),
        "A visitor with an event": ("/visitor", {"event": item, "kind": ""}),
        "A product": ("/product", {"item": item}),
        "Why": ("/why", customer | {"placement": "for_you", "about": item}),
        "A customer, with a new filter": ("/customer", customer | {"where": f"not {is_it}"}),
        "A customer, with a new boost": ("/customer", customer | {"boost": f"if({is_it}, 2, 1)"}),
    }


def measure(paths: InputPaths, *, audience: bool) -> None:
    reloader = load(Sources(paths), NamedRules(), Progress()).main
    client = TestClient(
        create_app(reloader, Sources(paths)), "http://localhost", follow_redirects=False
    )
    users = pa.chunked_array(reloader.responder.bundle.users.ids())
    users = users[:: len(users) // REPEATS].to_pylist()
    items = reloader.responder.popular_items(REPEATS)
    turns = list(map(addresses, users, items, "aeiol"))
    pages = {name: [turn[name] for turn in turns] for name in turns[0]}

    def fetch(path: str, query: dict[str, str]) -> int:
        if (response := client.get(path, params=query)).is_error:
            raise SystemExit(f"{response.url} has the status {response.status_code}.")
        return response.status_code

    def wait_for_audience() -> None:
        while fetch("/audience", {"item": items[0]}) == HTTPStatus.ACCEPTED:
            time.sleep(1)

    tasks: dict[str, Sequence[Callable[[], object]]] = {
        name: [partial(fetch, *each) for each in asked] for name, asked in pages.items()
    }
    if audience:
        tasks["An audience, its page"] = [partial(fetch, "/audience", {"item": items[0]})] * REPEATS
        tasks["An audience, until it has filled in"] = [wait_for_audience]
    print("| Page | Median, s | Slowest, s | Median, CPU s |\n|---|---|---|---|")
    for name, calls in tasks.items():
        times = list(map(timed, calls))
        usual, slowest = median(times), max(each["wall"] for each in times)
        print(f"| {name} | {usual['wall']:.2f} | {slowest:.2f} | {usual['cpu']:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--enlarge", action="store_true")
    parser.add_argument("--audience", action="store_true", help="also time one audience")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = enlarged(options.run, Path(folder)) if options.enlarge else InputPaths(options.run)
        measure(paths, audience=options.audience)


if __name__ == "__main__":
    main()
