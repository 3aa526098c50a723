"""Clocks for a call and for a whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

#: Runs a command and prints its cost. A child inherits its parent's peak memory, so this one is small.
METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
output = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
used, unit = resource.getrusage(resource.RUSAGE_CHILDREN), 1e-9 if sys.platform == "darwin" else 1024e-9
cpu = used.ru_utime + used.ru_stime
print(json.dumps([time.perf_counter() - start, cpu, output.stdout, used.ru_maxrss * unit]))
sys.exit(output.returncode)
"""
#: Calls are repeated until they have taken this many seconds, or been made this many times.
PATIENCE, MOST_CALLS = 1.5, 7


class Timing(NamedTuple):
    seconds: float
    cpu: float
    value: Any
    gigabytes: float | None = None


def once(call: Callable[[], Any]) -> Timing:
    start, cpu = time.perf_counter(), time.process_time()
    value = call()
    return Timing(time.perf_counter() - start, time.process_time() - cpu, value)


def quickest(call: Callable[[], Any], patience: float = PATIENCE) -> Timing:
    """The best of repeated calls. Warm the call first."""
    timings = [once(call)]
    while sum(each.seconds for each in timings) < patience and len(timings) < MOST_CALLS:
        timings.append(once(call))
    return min(timings, key=lambda timing: timing.seconds)


def first_and_warm(call: Callable[[], Any], patience: float = PATIENCE) -> tuple[Timing, Timing]:
    return once(call), quickest(call, patience)


def python(*arguments: object, cache: Path | None = None) -> Timing:
    """A whole process in an empty folder, with an empty compilation cache unless one is given."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or Path(folder, "cache"))}
        command = [sys.executable, "-c", METER, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(command[4:])} failed: {done.stderr[-1000:]}")
    return Timing(*json.loads(done.stdout))


def command(*arguments: object, cache: Path | None = None) -> Timing:
    return python("-m", "rsa_jax", *arguments, cache=cache)


def cold_and_cached(*arguments: object, then: Sequence[object] = ()) -> tuple[Timing, Timing]:
    """`then` has further arguments for the second command."""
    with tempfile.TemporaryDirectory() as cache:
        return command(*arguments, cache=Path(cache)), command(*arguments, *then, cache=Path(cache))
