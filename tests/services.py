"""Real servers on loopback: moto's S3, PostgreSQL, and a relay that drops connections."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from recsys.storage import lease, parse_location

PASSWORD = "s3cr@t/pa#ss:word"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def s3_settings(endpoint):
    """With these, no library looks for credentials or a region anywhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def moto_server():
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, **quiet) as process:
        try:
            while True:
                assert process.poll() is None, "moto's server did not start"
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def make_bucket(endpoint):
    name = f"bucket-{secrets.token_hex(4)}"
    httpx.put(f"{endpoint}/{name}", trust_env=False, timeout=60).raise_for_status()
    return parse_location(f"s3://{name}")


@pytest.fixture(scope="session")
def s3_endpoint():
    with moto_server() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch, tmp_path_factory):
    """A new bucket, which this process and its children can reach."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("RECSYS_INSTANCE_CREDENTIALS", raising=False)
    for name, value in s3_settings(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RECSYS_CACHE", str(tmp_path_factory.mktemp("cache")))
    return make_bucket(s3_endpoint)


@pytest.fixture
def short_leases(monkeypatch):
    """For this process, which then soon takes over from a child that was killed."""
    monkeypatch.setattr(lease, "EXPIRES_AFTER", 0.5)
    monkeypatch.setattr(lease, "POLL_EVERY", 0.1)


@pytest.fixture(scope="session")
def postgres_port():
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))[::-1]]
    if not any(found):
        pytest.skip("needs PostgreSQL's server: its program initdb was not found")
    programs, port = Path(next(filter(None, found))).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        # The server refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        login = "-U", "shop", "--pwfile=password", "--auth=scram-sha-256"
        run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off -c timezone=Asia/Tokyo"
        run("pg_ctl", "start", "-l", "log", "-o", options)
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def database(postgres_port):
    """An empty database: `url(table)` is an address in it, and `sql` a connection to it."""
    import psycopg

    def url(table, port=postgres_port, password=PASSWORD):
        return f"postgresql://shop:{password}@127.0.0.1:{port}/postgres#{table}"

    def connect(**options):
        address = f"host=127.0.0.1 port={postgres_port} user=shop dbname=postgres"
        return psycopg.connect(address, password=PASSWORD, **options)

    with connect(autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield SimpleNamespace(url=url, sql=connection, connect=connect, port=postgres_port)


@contextmanager
def dropping_relay(port, after):
    """Gives a port that leads to `port`, and cuts a connection after so many bytes one way."""

    def pump(source, target):
        passed = 0
        with suppress(OSError):
            while (data := source.recv(4096)) and (passed := passed + len(data)) <= after:
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
