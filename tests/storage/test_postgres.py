"""Tables as input and as output, on a real server."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg.rows import dict_row

from recsys.errors import InputError, RecsysError
from recsys.ingest.read import read_dataset
from recsys.storage import parse_place, postgres
from tests.cli import started, wait_for
from tests.services import PASSWORD, dropping_relay, free_port
from tests.serving.jobs import recsys, succeeds

TEXTS = ["", None, 'a,"b"\r\nc', "\\.", "\\N", "NULL", "é☃", "=A1", "'); DROP TABLE t; --"]


def lists(rows, label="new"):
    return pa.table({"user_id": [f"{label}{n}" for n in range(rows)], "rank": list(range(rows))})


def labels(connection):
    return connection.execute("SELECT left(user_id, 3), count(*) FROM lists GROUP BY 1").fetchall()


def read(table):
    with postgres.read_table(table) as rows:
        return rows.read_all()


def test_a_fraction_in_the_last_block_makes_numbers_of_all(database, monkeypatch):
    monkeypatch.setattr(postgres, "BLOCK_BYTES", 1)
    database.sql.execute("""
        CREATE TABLE t (id numeric(6, 2), price numeric); CREATE TABLE empty (LIKE t);
        INSERT INTO t VALUES (10, 1), (20, 2.00), (30, 3.05)""")

    rows = read(parse_place(database.url("t")))

    assert rows.to_pydict() == {"id": ["10", "20", "30"], "price": [1, 2, 3.05]}
    assert len(rows.to_batches()) == 3
    assert read(parse_place(database.url("empty"))).shape == (0, 2)


def test_types_arrive_as_types(database):
    database.sql.execute("""
        CREATE DOMAIN whole AS bigint;
        CREATE TABLE t (
            id whole, long numeric, price numeric(6, 2), zoned timestamptz, day date,
            tags text[], sold boolean, key uuid, code text, "50% {of} ""all"" x" real);
        INSERT INTO t VALUES
            (9007199254740993, 12345678901234567890123, 1.5, '2024-03-01 09:00:00.000001+09',
             '2024-03-01', '{"a, b",c}', true, '00000000-0000-0000-0000-000000000001', '007', 0.5),
            (NULL, NULL, 'NaN', 'infinity', NULL, NULL, NULL, NULL, NULL, NULL);
        CREATE VIEW v AS SELECT * FROM t""")

    first, second = read(parse_place(database.url("public.v"))).to_pylist()

    assert first == {
        "id": 9007199254740993,
        "long": "12345678901234567890123",
        "price": 1.5,
        "zoned": datetime(2024, 3, 1, microsecond=1),
        "day": datetime(2024, 3, 1),
        "tags": ["a, b", "c"],
        "sold": "true",
        "key": "00000000-0000-0000-0000-000000000001",
        "code": "007",
        '50% {of} "all" x': 0.5,
    }
    assert all(cell is None or cell != cell for cell in second.values())


@pytest.mark.parametrize("name", ["Lists", 'x"; DROP TABLE kept; --', "a%2Eb %25s {}"])
def test_any_text_and_any_name_come_back_the_same(name, database, monkeypatch):
    monkeypatch.setattr(postgres, "BLOCK_BYTES", 10)
    database.sql.execute("CREATE TABLE kept ()")
    table, rows = parse_place(database.url(name)), pa.table({'the "text"': TEXTS})

    postgres.replace_rows(table, [rows[:4], rows[4:]])

    assert read(table) == rows
    database.sql.execute("SELECT * FROM kept")


def test_readers_see_the_old_rows_or_the_new_and_writers_do_not_mix(database):
    table = parse_place(database.url("lists"))
    postgres.replace_rows(table, [lists(3, "old")])
    database.sql.execute("CREATE VIEW top AS SELECT * FROM lists; CREATE INDEX ON lists (user_id)")
    seen = set()

    with database.connect() as early, ThreadPoolExecutor(2) as pool:
        early.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        writers = [
            pool.submit(postgres.replace_rows, table, [lists(20_000, n)]) for n in ("one", "two")
        ]
        while not all(writer.done() for writer in writers):
            seen.add(tuple(labels(database.sql)))
        assert [writer.result() for writer in writers] == [None, None]
        assert labels(early) == [("old", 3)]

    new = {(("one", 20_000),), (("two", 20_000),)}
    assert seen <= {(("old", 3),), *new} and tuple(labels(database.sql)) in new


def test_a_failure_halfway_leaves_the_old_rows(database):
    postgres.replace_rows(parse_place(database.url("lists")), [lists(3, "old")])
    database.sql.execute("CREATE TABLE long AS SELECT generate_series(1, 50000) AS n")

    with dropping_relay(database.port, 100_000) as port:
        with pytest.raises(RecsysError, match="Run the command again"):
            postgres.replace_rows(parse_place(database.url("lists", port)), [lists(50_000)])
        with pytest.raises(RecsysError, match="Cannot read"):
            read(parse_place(database.url("long", port)))
    database.sql.execute("ALTER TABLE lists ADD CHECK (rank < 100)")
    with pytest.raises(InputError, match="as they were"):
        postgres.replace_rows(parse_place(database.url("lists")), [lists(200)])

    assert labels(database.sql) == [("old", 3)]


WRITER = """
import sys, pyarrow as pa
from recsys.storage import parse_place, postgres
postgres.replace_rows(parse_place(sys.argv[1]), [pa.table({"user_id": ["new"], "rank": [1]})])
"""


def test_a_writer_killed_after_it_deleted_leaves_the_old_rows(database):
    postgres.replace_rows(parse_place(database.url("lists")), [lists(3, "old")])
    database.sql.execute("""
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER pause BEFORE INSERT ON lists FOR EACH ROW EXECUTE FUNCTION pause();
        SELECT pg_advisory_lock(1)""")

    with started([sys.executable, "-c", WRITER, database.url("lists")]) as writer:
        wait_for(
            lambda: database.sql.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()
        )
        writer.kill()
    database.sql.execute("SELECT pg_advisory_unlock(1)")

    with database.sql.transaction():
        database.sql.execute("LOCK lists")
        assert labels(database.sql) == [("old", 3)]


def test_further_columns_and_missing_scores_reach_the_table(database, shop_run, tmp_path):
    items = pa.table({"item_id": ["p001"], "added": [datetime(2024, 3, 1)], "margin": [0.25]})
    pq.write_table(items, tmp_path / "items.parquet")
    database.sql.execute(
        "CREATE TABLE c AS SELECT 'u001' AS user_id, unnest('{p001,new}'::text[]) AS item_id"
    )
    job = "recommend", shop_run, "--candidates", database.url("c"), "--explain", "--with", "brand"
    job += "--items", tmp_path / "items.parquet", "--with", "margin", "--with", "added"
    job += ("--partial-items",)

    succeeds(*job, "--out", database.url("lists"))
    succeeds(*job, "--out", tmp_path / "lists.parquet")

    expected = pq.read_table(tmp_path / "lists.parquet").to_pylist()
    rows = database.sql.cursor(row_factory=dict_row).execute("SELECT * FROM lists ORDER BY rank")
    assert rows.fetchall() == [row | {"score": pytest.approx(row["score"])} for row in expected]
    assert [row["item_id"] for row in expected] == ["p001", "new"]


def test_a_table_of_something_else_is_left_alone(database, shop_run):
    database.sql.execute("""
        CREATE TABLE events AS SELECT 'u001' AS user_id, 'p001' AS item_id;
        CREATE VIEW recent AS SELECT * FROM events""")
    job = "recommend", shop_run, "--out"

    assert "is not a table" in recsys(*job, database.url("recent")).err
    assert (
        "job reads" in recsys(*job, database.url("events"), "--events", database.url("events")).err
    )
    with pytest.raises(InputError, match="lacks the columns 'rank'"):
        postgres.replace_rows(parse_place(database.url("events")), [lists(1)])
    assert database.sql.execute("SELECT * FROM events").fetchall() == [("u001", "p001")]


@pytest.mark.parametrize(
    "existing",
    [
        "SELECT",
        "CREATE TABLE lists (user_id text, rank int)",
        "CREATE TABLE lists (user_id text PRIMARY KEY, rank int)",
        """CREATE TABLE lists (user_id text, rank int) PARTITION BY LIST (rank);
        CREATE TABLE rest PARTITION OF lists DEFAULT""",
    ],
    ids=["new", "no key", "key", "partitioned"],
)
@pytest.mark.parametrize("via_root", [False, True])
def test_lists_are_replaced_under_a_publication_of_all_tables(existing, via_root, database):
    options = f"publish_via_partition_root = {via_root}"
    database.sql.execute(f"{existing}; CREATE PUBLICATION p FOR ALL TABLES WITH ({options})")
    try:
        for label in ("old", "new"):
            postgres.replace_rows(parse_place(database.url("lists")), [lists(3, label)])
    finally:
        database.sql.execute("DROP PUBLICATION p")

    assert labels(database.sql) == [("new", 3)]
    altered = database.sql.execute("SELECT count(*) FROM pg_class WHERE relreplident = 'f'")
    assert altered.fetchone() == (0 if "KEY" in existing else 1,)


def test_the_servers_hint_is_passed_on(database):
    database.sql.execute("""
        CREATE TABLE lists (user_id text, rank int); ALTER TABLE lists REPLICA IDENTITY NOTHING;
        CREATE PUBLICATION hinted FOR TABLE lists""")

    with pytest.raises(RecsysError, match=r"as they were\. To enable .* set REPLICA IDENTITY"):
        postgres.replace_rows(parse_place(database.url("lists")), [lists(3)])


@pytest.fixture
def guest(database):
    """The address of a table, for a user who is no superuser."""
    database.sql.execute("""
        CREATE ROLE "ann@corp" LOGIN PASSWORD 'pw';
        GRANT USAGE ON SCHEMA public TO "ann@corp";
        CREATE TABLE events AS
            SELECT 'u' || n % 7 AS user_id, 'i' || n % 5 AS item_id FROM generate_series(1, 30) n;
        CREATE VIEW recent WITH (security_invoker) AS SELECT * FROM events;
        CREATE VIEW slow AS SELECT events.* FROM events, pg_sleep(60);
        GRANT SELECT ON events, recent, slow TO "ann@corp" """)
    yield f"postgresql://127.0.0.1:{database.port}/postgres?user=ann@corp&password=pw#{{}}".format
    database.sql.execute('DROP OWNED BY "ann@corp"; DROP ROLE "ann@corp"')


def test_row_level_security_is_told_of(database, guest):
    assert postgres.notices_of(parse_place(guest("events"))) == ()
    database.sql.execute("""
        ALTER TABLE events ENABLE ROW LEVEL SECURITY;
        CREATE POLICY few ON events USING (user_id < 'u4')""")

    for name in ("events", "recent"):
        [notice] = postgres.notices_of(parse_place(guest(name)))
        assert "row-level security" in notice
        assert notice in read_dataset(guest(name)).summary["notices"]
    assert postgres.notices_of(parse_place(database.url("events"))) == ()


@pytest.mark.parametrize(
    ("limit", "table", "said"),
    [
        ("CONNECTION LIMIT 0", "events", "too many connections for role"),
        ("SET statement_timeout = 200", "slow", "Raise statement_timeout"),
    ],
)
def test_a_limit_of_the_server_is_named(limit, table, said, database, guest):
    database.sql.execute(f'ALTER ROLE "ann@corp" {limit}')

    result = recsys("inspect", guest(table))

    assert result.status == 1 and said in result.err and "password" not in result.err


def test_errors_give_the_cause_and_never_the_password(database, shop_run, monkeypatch):
    events = database.url("events")
    cases = [
        (["inspect", events], 2, 'relation "events" does not exist'),
        (["inspect", database.url("t", password="s3cr-wrong")], 2, "authentication failed"),
        (["inspect", database.url("t", port=free_port())], 1, "server is running"),
        (["inspect", events.replace("#events", "?no=1#t")], 2, "invalid URI query"),
        (["inspect", events.removesuffix("#events")], 2, "names no table"),
        (["inspect", events, events], 2, "extra argument"),
        (["publish", shop_run, events], 2, "is a database"),
        (["recommend", shop_run, events], 2, "one argument too many"),
    ]
    for arguments, status, cause in cases:
        result = recsys(*arguments)
        assert result.status == status and cause in result.err, result.err
        assert PASSWORD[:4] not in result.err and PASSWORD[-7:] not in result.err
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, postgres.__name__)
    assert "pip install '.[postgres]'" in recsys("inspect", events).err
