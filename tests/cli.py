"""Runs the command as a user would."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryFile


def command(*arguments):
    return [sys.executable, "-m", "recsys", *map(str, arguments)]


def finished(words, timeout=600, **options):
    """Runs a command to its end. No process that it started outlives it."""
    # Files, since a worker that is left over would keep a pipe open.
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        process = subprocess.Popen(words, stdout=out, stderr=err, start_new_session=True, **options)
        try:
            process.wait(timeout)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(words, process.returncode, out.read(), err.read())


def run(*arguments, **options):
    return finished(command(*arguments), **options)
