"""Runs the command as a user would."""

import subprocess
import sys


def command(*arguments):
    return [sys.executable, "-m", "recsys", *map(str, arguments)]


def finished(words, **options):
    options = {"capture_output": True, "text": True, "timeout": 600} | options
    return subprocess.run(words, **options)


def run(*arguments, **options):
    return finished(command(*arguments), **options)
