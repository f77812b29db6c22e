"""Requests that wait at the same time are answered as one, and each gets what it would alone."""

import asyncio
import json
import random
import threading

import pytest

from recsys.errors import InputError
from recsys.serving.http.batching import MOST_THREADS, MOST_USERS, Batcher, batch_key
from recsys.serving.http.responder import Responder
from recsys.serving.http.schemas import RecommendRequest
from tests.serving.http.servers import in_process
from tests.serving.http.test_live import table

pytestmark = pytest.mark.usefixtures("model")


def request(*users, **options):
    return RecommendRequest(users=list(users), **options)


@pytest.fixture(scope="module")
def server(shop_run):
    with in_process(shop_run, "--filter", "cheap=price < $most") as client:
        yield client


@pytest.fixture(scope="module")
def users(server):
    """Of every kind, some with things that are left out."""
    rng, responder = random.Random(0), server.live.main.responder
    known, items = next(responder.bundle.users.ids()).to_pylist(), responder.popular_items(40)
    extras = [
        {},
        {"recent_events": [{"item_id": items[0]}, {"item_id": "no such item"}]},
        {"recent_events": [{"item_id": items[1], "event": "no such event"}]},
        {"cart": [items[2], "no such item"]},
        {"candidates": [*items[:25], "no such item"]},
        {"candidates": items[30:33]},
        {"exclude": items[:20]},
    ]
    users = [{"user_id": rng.choice(known), **more} for more in extras]
    users += [{}, {"user_id": "a stranger", "exclude": items[:3]}, {"user_id": known[0]}]
    return rng.sample(users, len(users))


def assert_same(response, expected):
    found, wanted = json.loads(response.body), json.loads(expected.body)
    for result in wanted["results"]:
        for entry in result["items"]:
            entry["score"] = entry["score"] and pytest.approx(entry["score"], abs=1e-4)
    assert (found, response.lists) == (wanted, expected.lists)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 4, "offset": 2, "explain": True, "max_repeats": 1, "columns": ["title"]},
        {"filter": "cheap", "params": {"most": 30}, "seen": "exclude", "objective": "purchase"},
    ],
)
def test_an_answer_does_not_depend_on_what_shared_its_batch(server, users, options, monkeypatch):
    requests = [request(*users[:2], **options)] + [request(u, **options) for u in users[2:]]
    alone, calls, recommend = list(map(server.live.recommend, requests)), [], Responder.recommend
    monkeypatch.setattr(Responder, "recommend", lambda *all: calls.append(1) or recommend(*all))

    together = server.live.recommend_batch(requests)

    assert len(set(map(batch_key, requests))) == len(calls) == 1
    assert any(each.ignored for each in alone)
    for pair in zip(together, alone, strict=True):
        assert_same(*pair)


def test_a_refusal_or_a_notice_reaches_only_its_own_caller(server):
    times = ["2100-01-01", "2100-13-45", "2001-01-01", "2100-01-02"]
    requests = [request({"time": time}) for time in times]

    first, refused, early, last = server.live.recommend_batch(requests)

    assert isinstance(refused, InputError) and "users.0.time" in str(refused)
    assert [bool(each.notices) for each in (first, early, last)] == [False, True, False]


def test_each_list_of_a_batch_is_logged_once_with_its_user_and_arm(shop_run, users, tmp_path):
    arms = "--arm", f"model=50={shop_run}", "--arm", "plain=50=trending"
    requests = [request(user, k=2) for user in users if "user_id" in user]
    with in_process(shop_run, "--log", tmp_path, *arms) as client:
        together = client.live.recommend_batch(requests)
        logged = table(tmp_path, "lists")
        ignored = [client.live.recommend(each).ignored for each in requests]

    results = [each.results[0] for each in together]
    served = [(r["request_id"], r["user_id"], r["arm"]) for r in results for _ in r["items"]]
    assert list(logged[["request_id", "user_id", "arm"]].itertuples(False, None)) == served
    assert [each.ignored for each in together] == ignored


def test_only_requests_that_differ_in_their_users_alone_share_a_key():
    user = {"user_id": "u"}
    apart = [{}, {"k": 10}, {"k": 3}, {"params": {"n": 1}}, {"params": {"n": True}}]
    requests = [request(user, **options) for options in apart]
    requests += [request({"context": {"device": "tv"}}), request({"time": "2024-01-31"})]

    assert len(set(map(batch_key, requests))) == len(requests)
    assert batch_key(request({"user_id": "v"}, {"cart": ["i"]})) == batch_key(request(user))
    assert batch_key(request({"features": {"age": 3}})) is None
    assert batch_key(request({"recent_events": [{"item_id": "i", "time": "1/2/2024"}]})) is None


def test_a_lone_request_starts_at_once_and_those_that_wait_share_batches():
    started, free, sizes = threading.Semaphore(0), threading.Event(), []

    def work(requests):
        started.release()
        assert free.wait(60)
        sizes.append(len(requests))
        return [each.users[0].user_id or InputError("nobody") for each in requests]

    async def callers():
        batcher, calls = Batcher(work), []
        keys = [*range(MOST_THREADS), *["same"] * (MOST_USERS + 3)]
        for n, key in enumerate(keys):
            calls.append(asyncio.create_task(batcher.run(key, request({"user_id": n % 10}))))
            await asyncio.sleep(0)
            assert n or started.acquire(timeout=60)
        calls.pop(MOST_THREADS).cancel()
        free.set()
        return await asyncio.gather(*calls, return_exceptions=True)

    answers = asyncio.run(callers())

    assert sorted(sizes) == [*[1] * MOST_THREADS, 3, MOST_USERS]
    expected = [n % 10 for n in range(len(answers) + 1) if n != MOST_THREADS]
    assert [0 if isinstance(each, InputError) else each for each in answers] == expected
