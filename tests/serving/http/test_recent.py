"""A fresh event is the same by file and by HTTP, and so gives the same list."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.data.histories import Histories
from recsys.ingest.read import normalize_ids, read_dataset, read_events
from recsys.schema import IdFormat
from recsys.serving.engine.fresh_events import FreshEvents
from recsys.serving.http.recent import cleaned, recent_histories
from recsys.serving.http.schemas import User

ITEMS = ["a", "b", "c"]
CATALOGUE = SimpleNamespace(
    rows_of=lambda ids: np.array([ITEMS.index(i) if i in ITEMS else -1 for i in ids], np.int32)
)
LOG = {"user_id": ["u"] * 3, "item_id": ITEMS, "time": [1_700_000_000 + n for n in range(3)]}
EVENTS = st.fixed_dictionaries(
    {
        "item_id": st.sampled_from([*ITEMS, " a ", "unknown"]),
        "time": st.sampled_from(
            ["2024-01-01", "2024-01-02T10:00+01:00", "1704067200", "2150-01-01"]
        ),
        "event": st.sampled_from(
            [None, "view", "Purchase", "return", "impression", "retrun", "zap"]
        ),
        "value": st.sampled_from([None, -1.0, 0.0, 1.0, 4.0, 9.0]),
    }
)


def schema_of(**columns):
    return read_dataset(pa.table(LOG | columns)).schema.model_copy(update={"max_broken": 1})


@pytest.mark.parametrize(
    ("value", "trained"),
    [
        ("quantity", {}),
        ("quantity", {"event": ["view", "zap", "buy"], "quantity": [0, 1, 2]}),
        ("rating", {"rating": [1, 4, 5]}),
    ],
)
def test_an_event_is_the_same_by_file_and_by_http(value, trained):
    schema = schema_of(**trained)

    @settings(max_examples=25)
    @given(st.lists(EVENTS, min_size=1, max_size=6))
    def check(events):
        table = pa.Table.from_pylist([{"user_id": "u"} | event for event in events])
        read = read_events(table.rename_columns({"value": value}), schema)
        fresh = FreshEvents.of(read, CATALOGUE.rows_of(read.item_ids.to_pylist()))
        sent, _ = recent_histories([User(user_id="u", recent_events=events)], schema, CATALOGUE)
        ours, theirs = (
            Histories.empty(1).extended(e, 0) for e in (fresh.take(pa.array(["u"])), sent)
        )
        for column in ("item", "time", "weight"):
            assert getattr(ours, column).tolist() == getattr(theirs, column).tolist()

    check()


def test_the_answer_names_what_was_left_out():
    events = [{"item_id": "a", "event": "retrun"}, {"item_id": "a", "time": "2150-01-01"}]
    user = User(user_id="u", recent_events=[*events, {"item_id": "b", "event": "return"}])
    sent, ignored = recent_histories([user], schema_of(), CATALOGUE)

    assert ignored == {(0, "unknown event: retrun"): 1, (0, "time in the future"): 1}
    assert sent.weight.tolist() == [-1]


@given(st.lists(st.text("01aN_-.,'= \n\u00a0", max_size=3), min_size=1, max_size=2))
def test_ids_are_cleaned_as_those_of_a_file(texts):
    form = IdFormat(guarded=True, missing=("N",))
    schema, ids = SimpleNamespace(id_format=lambda role: form), pa.array(texts)

    assert cleaned(ids, schema, "user") == normalize_ids(ids, schema, "user").fill_null("")
