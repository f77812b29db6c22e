"""Gives a test's processes their own disks or network."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

UNSHARE = ["unshare", "--map-root-user"] if os.geteuid() else ["unshare"]
# Sets the flag IFF_UP with SIOCSIFFLAGS, which needs no `ip` program.
_LOOPBACK_UP = (
    f'"{sys.executable}" -c "import fcntl, socket, struct; '
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))\""
)


def in_namespaces(flags, setup, *command):
    """The command, wrapped to run after the shell line `setup`; skips the test if it cannot."""
    prefix = [*UNSHARE, *flags, "sh", "-c"]
    if not shutil.which("unshare"):
        pytest.skip("needs the program unshare")
    trial = subprocess.run([*prefix, setup], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"cannot set up a namespace here: {trial.stderr.strip()}")
    # With `exec`, a timeout ends the command and not just its shell.
    return [*prefix, f'{setup} && exec "$@"', "sh", *map(str, command)]


def isolated(*command):
    """Workers listen on every interface, so they get a network with nothing but loopback.

    Tests share that network if it is already so, as in CI, and so must each use other ports.
    """
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return list(map(str, command))
    return in_namespaces(["--net"], _LOOPBACK_UP, *command)


if __name__ == "__main__":
    # Runs a command in a network namespace that is new, and so has its loopback down.
    os.execvp("sh", ["sh", "-c", f'{_LOOPBACK_UP} && exec "$@"', "sh", *sys.argv[1:]])
