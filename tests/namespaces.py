"""Workers listen on every interface, so tests give them a network with nothing but loopback."""

import subprocess

import pytest

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]


def isolated(*command):
    """The command, wrapped to run in such a network; skips the test where none can be made."""
    wrapper = [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if subprocess.run(["sh", "-c", '"$@"', "-", *wrapper, "true"], check=False).returncode:
        pytest.skip("needs `unshare` and `ip` to make a network with only loopback")
    return [*wrapper, *map(str, command)]
