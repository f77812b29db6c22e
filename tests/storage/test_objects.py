"""Inputs, errors and the lease, on moto's S3 server."""

import glob
import gzip
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from recsys.data.ingest.read import read_dataset
from recsys.errors import InputError, RecsysError
from recsys.storage import (
    LOCK,
    BusyError,
    clouds,
    files_in,
    lease,
    list_matches,
    mirror,
    replacing,
    sole_writer,
)
from tests.services import dropping_relay
from tests.serving.jobs import recsys, succeeds

ROWS = "user_id,item_id\n" + "".join(f"u{n % 7},i{n % 5}\n" for n in range(30))


def test_files_folders_and_globs_are_read_as_on_a_disk(bucket, tmp_path):
    files = {
        "log/event=view/part-10.csv": ROWS.encode(),
        "log/event=view/part-2.csv.gz": gzip.compress(ROWS.replace("u1", "ü 1").encode()),
        "log/event=purchase/a b+[1].csv": ROWS.encode(),
        "log/_SUCCESS": b"",
        "log/_temporary/0.csv": b"other,columns\n1,2\n",
        "log2/0.csv": b"other,columns\n1,2\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    mirror(tmp_path, bucket)

    for name in ("log", "log/", "log/e*/*.csv*", "log/event=purchase/a b+[1].csv", "log/ev*"):
        ours, local = (read_dataset(f"{root}/{name}") for root in (bucket, tmp_path))
        assert ours.fingerprint == local.fingerprint, name
        assert ours.summary["columns"] == local.summary["columns"]
    for pattern in ("**/*.csv", "*/*/part-?.*", "log*/**/[0a]*", "**/event=view/*", "*/?.csv"):
        expected = glob.glob(pattern, root_dir=tmp_path, recursive=True)
        assert sorted(list_matches(bucket / pattern).matches) == sorted(expected)


@pytest.mark.parametrize("name", ["table", "table/day=1", "table/*/*.csv"])
def test_a_delta_table_is_refused(name, bucket):
    (bucket / "table/day=1/0.csv").write_bytes(ROWS.encode())
    (bucket / "table/_delta_log/0.json").write_bytes(b"{}")
    with pytest.raises(InputError, match="Delta Lake"):
        read_dataset(f"{bucket}/{name}")


def test_a_listing_has_every_page(bucket, s3_endpoint):
    with httpx.Client(base_url=f"{s3_endpoint}/{bucket.bucket}", trust_env=False) as client:
        for number in range(1005):
            client.put(f"many/{number}", content=b"x").raise_for_status()

    assert len(files_in(bucket / "many")) == len((bucket / "many").iterdir()) == 1005


def test_settings_come_from_a_bucket_too(bucket):
    (bucket / "events.csv").write_bytes(ROWS.encode())
    (bucket / "c.toml").write_bytes(b'[data]\nuser = "item_id"\nitem = "user_id"\n')
    shown = succeeds("inspect", bucket / "events.csv", "--config", bucket / "c.toml", "--json")
    assert '"user": "item_id"' in shown.out


def test_what_is_missing_is_named(bucket, monkeypatch):
    def refusal(address):
        result = recsys("inspect", address)
        assert result.status == 2
        return result.err

    assert "no such file" in refusal(bucket / "none.csv")
    assert "no bucket 'absent'" in refusal("s3://absent/events.csv")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "needs credentials" in refusal(bucket / "none.csv")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert "pip install '.[cloud]'" in refusal(bucket / "none.csv")


def test_google_storage_without_credentials_asks_nobody(monkeypatch, tmp_path):
    for name in (
        "GOOGLE_APPLICATION_CREDENTIALS",
        "STORAGE_EMULATOR_HOST",
        clouds.INSTANCE_CREDENTIALS,
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setattr("gcsfs.core.GCSFileSystem", None)

    result = recsys("inspect", "gs://bucket/events.csv")

    assert result.status == 2 and "gs:// needs credentials" in result.err


def test_a_wrong_credential_is_not_taken_for_a_missing_file(bucket, s3_endpoint):
    (bucket / "events.csv").write_bytes(ROWS.encode())
    switch = f"{s3_endpoint}/moto-api/reset-auth"
    httpx.post(switch, content=b"0", trust_env=False)
    try:
        results = [recsys("inspect", bucket / "events.csv"), recsys("rollback", bucket)]
    finally:
        httpx.post(switch, content=b"inf", trust_env=False)

    for result in results:
        assert result.status == 2 and "access is refused" in result.err


def test_a_connection_that_drops_halfway_is_an_error_and_changes_nothing(
    bucket, s3_endpoint, monkeypatch
):
    path, content = bucket / "events.csv", ROWS.encode() * 2000
    path.write_bytes(content)
    monkeypatch.setattr(clouds, "TRIES", 1)

    with dropping_relay(int(s3_endpoint.rpartition(":")[2]), 100_000) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        result = recsys("inspect", path)
        with pytest.raises(RecsysError, match="Cannot write"), replacing(path) as file:
            file.write(os.urandom(300_000))

    assert result.status == 1 and "Check the connection" in result.err
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    assert path.read_bytes() == content


def test_a_second_writer_is_turned_away_or_waits(bucket, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY", 0.1)
    monkeypatch.setattr(lease, "POLL_EVERY", 0.05)
    with sole_writer(bucket), pytest.raises(BusyError), sole_writer(bucket):
        pass
    inside = []

    def write(number):
        with sole_writer(bucket, patience=60):
            inside.append(number)
            time.sleep(0.2)
            inside.append(number)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert inside[::2] == inside[1::2] and not (bucket / LOCK).exists()


def test_a_stalled_writer_learns_that_it_lost_its_turn(bucket, short_leases, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY", 1000)
    with sole_writer(bucket) as stalled, sole_writer(bucket) as successor:
        with pytest.raises(RecsysError, match="taken over"):
            stalled()
        successor()


def test_a_server_that_ignores_conditions_is_refused(bucket, monkeypatch):
    monkeypatch.setattr(
        clouds.S3, "put_if", lambda self, path, content, tag: self.fs.pipe_file(path, content)
    )
    with pytest.raises(InputError, match="ignores conditional writes"), sole_writer(bucket):
        pass
