import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SETUP = PROJECT["tool"]["setuptools"]

UNCHANGED = """
import faulthandler, logging, os, random, signal, sys, threading, warnings

def state():
    return (
        dict(os.environ), list(sys.path), list(warnings.filters), warnings.showwarning,
        list(logging.root.handlers), logging.root.level, sys.excepthook, sys.stdout, sys.stderr,
        os.fstat(2).st_ino, signal.getsignal(signal.SIGINT), faulthandler.is_enabled(),
        random.getstate(), threading.active_count(),
    )

before = state()
import recsys
print(state() == before, {"numpy", "tensorflow"} & set(sys.modules))

# NumPy and other libraries make settings of their own as they load; Keras must stay unchosen.
import recsys.callbacks
recsys.train, recsys.load, recsys.Config
chosen = [name for name in os.environ if name.startswith("TF_")]
print(not chosen, {"keras", "tensorflow", "tf_keras"} & set(sys.modules))
"""


def test_every_package_folder_is_listed():
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in SETUP["package-dir"].items()
        for file in (ROOT / folder).rglob("*.py")
    }

    assert found == set(SETUP["packages"])


def test_every_other_file_is_package_data():
    patterns = SETUP["package-data"]["*"]
    files = [
        file for folder in SETUP["package-dir"].values() for file in (ROOT / folder).rglob("*")
    ]
    data = [file for file in files if file.is_file() and file.suffix not in (".py", ".pyc")]

    assert data
    assert [file for file in data if not any(map(file.match, patterns))] == []


def test_the_constraints_pin_every_requirement_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, lines)}
    project = PROJECT["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]

    for wanted in map(Requirement, [*project["dependencies"], *extras]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_importing_changes_nothing(tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, "-c", UNCHANGED], cwd=tmp_path, env=plain, capture_output=True, text=True
    )

    assert (done.stdout, done.stderr) == ("True set()\n" * 2, "")


def test_the_dockerfile_names_what_the_project_has():
    text = (ROOT / "Dockerfile").read_text()
    extras = ",".join(re.findall(r"/src\[(.*?)\]", text)).split(",")
    beam = re.search(r"beam_python[\d.]+_sdk:(\S+)", text)[1]
    copied = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)

    assert set(extras) <= set(PROJECT["project"]["optional-dependencies"])
    assert f"apache-beam=={beam}" in (ROOT / "constraints.txt").read_text().splitlines()
    assert set(SETUP["package-dir"].values()) <= set(copied)
