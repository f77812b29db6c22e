import csv
import io
import json
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recsys.serving.batch.formats import write_csv, write_jsonl

texts = st.text(
    st.sampled_from('a ,"\\\n\r\x01\u2028é=😀') | st.characters(exclude_categories=["Cs"])
)
scores = st.floats(width=32, allow_nan=False, allow_infinity=False)
batches = st.lists(st.lists(st.tuples(texts.map("x{}".format), scores), max_size=4), min_size=1)


def written(write, batches):
    schema, file = pa.schema([("id", pa.string()), ("score", pa.float32())]), io.BytesIO()
    write(file, (pa.table([[r[0] for r in b], [r[1] for r in b]], schema=schema) for b in batches))
    return file.getvalue().decode(), [row for batch in batches for row in batch]


@given(batches)
def test_csv_reads_back_exactly(batches):
    text, rows = written(write_csv, batches)
    header, *lines = csv.reader(io.StringIO(text, newline=""))
    assert header == ["id", "score"]
    assert [(name, np.float32(score)) for name, score in lines] == rows


@given(batches)
def test_json_lines_read_back_exactly(batches):
    text, rows = written(write_jsonl, batches)
    lines = map(json.loads, text.splitlines())
    assert [(line["id"], np.float32(line["score"])) for line in lines] == rows


def test_json_lines_take_columns_of_any_type():
    columns = {
        'a "name"': [["x", None], None],
        "size": [{"cm": 1.5}, {"cm": float("nan")}],
        "price": [Decimal("12.50"), None],
        "added": [datetime(2024, 1, 31, 9, 30), None],
        "score": pa.array([0.1, float("inf")], pa.float32()),
        "brand": pa.array(["é", None]).dictionary_encode(),
    }
    file = io.BytesIO()
    write_jsonl(file, [pa.table(columns)])

    first, second = (list(json.loads(line).values()) for line in file.getvalue().splitlines())
    assert first == [["x", None], {"cm": 1.5}, 12.5, "2024-01-31T09:30:00", 0.1, "é"]
    assert second == [None, {"cm": None}, None, None, None, None]
