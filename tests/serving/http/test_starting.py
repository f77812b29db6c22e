"""What `recsys serve` does before it loads a model."""

import gc
import socket

import pytest

from recsys.framework import tf
from tests.serving.http.servers import in_process
from tests.serving.jobs import recsys, without_tensorflow


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("RECSYS_API_KEY", raising=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--filter", "stock > 0"], "--filter cannot be"),
        (["--filter", "a=true", "--filter", "a=false"], "twice"),
        (["--filter", "a=colour = 1"], "colour"),
        (["--max-per", "colour=1"], "no column 'colour'"),
        (["--with", "colour"], "no column 'colour'"),
        (["--allow-host", "*"], "--allow-host cannot be"),
        (["--items", "missing.csv"], "no such file"),
    ],
)
def test_a_bad_option_is_refused(options, message, shop_run):
    result = recsys("serve", shop_run, "--port", 0, *options)
    assert result.status == 2 and message in result.err


def test_a_port_in_use_is_told_before_tensorflow_loads(shop_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = without_tensorflow("serve", shop_run, "--port", taken.getsockname()[1])
    assert result.returncode == 2 and "Cannot listen" in result.stderr


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("", [], "Set RECSYS_API_KEY"),
        (" ", [], "Set RECSYS_API_KEY"),
        ("schlüssel", [], "printable ASCII"),
        ("secret", [], "not a run"),
        ("", ["--allow-anonymous"], "not a run"),
    ],
)
def test_other_addresses_need_a_key_or_allow_anonymous(
    key, options, message, tmp_path, monkeypatch
):
    """There is no run, so that a command which passes this check ends before it listens."""
    monkeypatch.setenv("RECSYS_API_KEY", key)
    result = recsys("serve", tmp_path, "--host", "0.0.0.0", "--port", 0, *options)
    assert result.status == 2 and message in result.err


def test_the_collector_passes_over_the_libraries_but_can_free_the_model(shop_run, model):
    gc.unfreeze()
    with in_process(shop_run) as client:
        searched = set(map(id, gc.get_objects()))

        assert id(tf.Tensor) not in searched and id(client.reloader.responder.bundle) in searched
