"""Checks an installation. The probes run in a child process, since a bad one can crash it."""

import json
import platform
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from recsys.pipelines.diagnostics import probes
from recsys.pipelines.diagnostics.probes import PROBES, REINSTALL
from recsys.pipelines.progress import Progress
from recsys.resources import cores, memory

DISTRIBUTION = "recsys-tfrs"
EXTRAS = {
    "serve": "recsys serve",
    "beam": "recsys recommend --runner",
    "cloud": "s3://",
    "postgres": "postgresql://",
}
OLDEST_GLIBC = Version("2.27")


@dataclass(frozen=True)
class Finding:
    """`absent` is for an extra that is not installed. Neither it nor a warning is a fault."""

    name: str
    status: Literal["ok", "absent", "warning", "fault"]
    detail: str
    remedy: str | None = None


def run_checks(progress: Progress, *, verbose: bool = False) -> list[Finding]:
    findings = [_platform(), _packages()]
    with progress.stage("Trying each part") as task:
        waiting = list(PROBES)
        while waiting:
            for finding in _probe(list(waiting), verbose):
                findings.append(finding)
                waiting.remove(finding.name)
                task.describe(waiting[0] if waiting else "")
    return findings + [_extra(name) for name in EXTRAS]


def _platform() -> Finding:
    system = f"{platform.system()} {platform.machine()}"
    size = f"{cores()} cores, {memory() / 2**30:.1f} GiB"
    detail = f"Python {platform.python_version()} on {system}, {size}"
    library, version = platform.libc_ver()
    if platform.system() != "Linux":
        remedy = "ScaNN has wheels only for Linux. Use a Linux machine, a container or WSL 2."
    elif platform.machine() not in ("x86_64", "aarch64"):
        remedy = "TensorFlow and ScaNN have wheels only for x86-64 and ARM64. Use such a machine."
    elif library != "glibc" or Version(version) < OLDEST_GLIBC:
        remedy = (
            f"TensorFlow and ScaNN have no wheels for Alpine, or for glibc below {OLDEST_GLIBC}. "
            "Use a recent Debian or Ubuntu."
        )
    elif platform.machine() == "aarch64":
        remedy = "sparse-dot-topn has no wheel for Linux on ARM: installing needs a C++ compiler."
        return Finding("Platform", "warning", detail, remedy)
    else:
        return Finding("Platform", "ok", detail)
    return Finding("Platform", "fault", detail, remedy)


def _packages() -> Finding:
    required = _requirements("")
    if unmet := _unmet(required):
        return Finding("Packages", "fault", "; ".join(unmet), REINSTALL)
    version = metadata.version(DISTRIBUTION)
    return Finding("Packages", "ok", f"recsys {version}; all {len(required)} requirements are met")


def _extra(name: str) -> Finding:
    label, basic = f"Extra: {name}", _requirements("")
    required = [each for each in _requirements(name) if each not in basic]
    remedy = f'In the project\'s folder, run: pip install ".[{name}]"'
    if not all(_installed(each) for each in required):
        return Finding(label, "absent", f"only `{EXTRAS[name]}` needs it", remedy)
    if unmet := _unmet(required):
        return Finding(label, "fault", "; ".join(unmet), remedy)
    return Finding(label, "ok", ", ".join(f"{each.name} {_installed(each)}" for each in required))


def _requirements(extra: str) -> list[Requirement]:
    listed = map(Requirement, metadata.requires(DISTRIBUTION) or ())
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": extra})]


def _installed(requirement: Requirement) -> str | None:
    try:
        return metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        return None


def _unmet(requirements: list[Requirement]) -> list[str]:
    versions = [(each, _installed(each)) for each in requirements]
    return [
        f"{each.name} is {version or 'missing'}, but {each.specifier} is needed"
        for each, version in versions
        if not version or not each.specifier.contains(version, prereleases=True)
    ]


def _probe(names: list[str], verbose: bool) -> Iterator[Finding]:
    """Run these probes in order. If the child dies, the one under way is at fault."""
    command = [sys.executable, "-P", "-m", probes.__name__, *names]
    logs = None if verbose else subprocess.DEVNULL
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=logs) as child:
        for line in child.stdout or ():
            outcome, detail = json.loads(line)
            name = names.pop(0)
            yield Finding(name, outcome, detail, None if outcome == "ok" else PROBES[name][1])
    if names:
        status = child.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        yield _fault(names[0], f"Python crashed ({cause}); --verbose shows its output")


def _fault(name: str, detail: str) -> Finding:
    return Finding(name, "fault", detail, PROBES[name][1])
