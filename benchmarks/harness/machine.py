"""The hardware and the versions that a figure was measured on."""

import importlib
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

import jax

from peers.tables import Recursion
from rsa_jax.runner.devices import usable_cores

PACKAGES = ("rsa-jax", "jax", "numpy", "numpyro", "memo-lang")
NO_MEMO = "memo was skipped: it needs the `bench` extra"


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def lanes() -> int:
    """Threads for a JAX peer: one for each core, or one that feeds the accelerator."""
    return 1 if accelerated() else usable_cores()


@cache
def memo_recursion() -> Recursion | None:
    try:
        importlib.import_module("memo")
    except ImportError:
        return None
    return importlib.import_module("peers.with_memo").recursion


def describe() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    hardware = f"{processor}, {usable_cores()} core{'s' * (usable_cores() > 1)}"
    if accelerated():
        hardware = f"{jax.local_device_count()} × {jax.devices()[0].device_kind} and {hardware}"
    versions = {name: each.version for name in PACKAGES for each in metadata.distributions(name=name)}
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    skipped = "" if memo_recursion() else f"; {NO_MEMO}"
    return f"{hardware}; {platform.system()}, Python {platform.python_version()}, {software}{skipped}"
