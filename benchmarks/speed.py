"""Times the simulator through its public interfaces, beside its peers. Name jobs to run only those."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpy_peers
import pandas as pd

import rsa_jax
from rsa_jax.runner.devices import usable_cores

SHARPNESS = [1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096, 16384, 65536, 262144]
CHAI_GRID = {
    "alpha": SHARPNESS,
    "listener_alpha": SHARPNESS,
    "discount": [0.6, 0.8, 1],
    "cost_weight": [0, 0.12, 0.24, 0.36, 0.48, 0.6],
    "epsilon": [0.1, 0.01, 0.001, 0.0001, 0.00001],
}
SCRATCH = tempfile.TemporaryDirectory()


class Timing(NamedTuple):
    seconds: float
    cpu: float
    value: Any


def timed(call: Callable[[], Any], repeats: int = 1) -> Timing:
    """The quickest of some calls."""
    timings = []
    for _ in range(repeats):
        start, cpu = time.perf_counter(), time.process_time()
        value = call()
        timings.append(Timing(time.perf_counter() - start, time.process_time() - cpu, value))
    return min(timings, key=lambda timing: timing.seconds)


def process(*arguments: object, cache: str | None = None) -> str:
    """Time and peak memory of a whole process, with an empty compilation cache unless one is named."""
    folder = tempfile.mkdtemp(dir=SCRATCH.name)
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(SCRATCH.name, cache or folder))}
    # Started from a small process, since a child inherits its parent's peak memory.
    meter = (
        "import resource, subprocess, sys, time; start = time.time(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20; "
        "print(f'{time.time() - start:.2f} s, {peak:.2f} GB')"
    )
    command = [sys.executable, "-c", meter, sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def cli(*arguments: object, cache: str | None = None) -> str:
    return process("-m", "rsa_jax", *arguments, cache=cache)


def grid_options(grid: dict[str, Any]) -> list[str]:
    return [f"--grid={name}={','.join(map(str, values))}" for name, values in grid.items()]


def report(job: str, figure: str) -> None:
    print(f"| {job} | {figure} |", flush=True)


def reduction() -> None:
    for runs in (100_000, 1_000_000):
        first = timed(lambda runs=runs: rsa_jax.simulate("reduction", runs=runs).summary)
        ours = timed(lambda runs=runs: rsa_jax.simulate("reduction", runs=runs).summary, 7)
        peer = timed(lambda runs=runs: numpy_peers.reduction(runs), 3 if runs < 10**6 else 1)
        np.testing.assert_allclose(ours.value["mean"][:12], peer.value.ravel(), atol=0.01)
        report(
            f"reduction, {runs:,} dyads, to the summary",
            f"{ours.seconds:.3f} s (first call {first.seconds:.1f} s); "
            f"NumPy {peer.seconds:.2f} s: {peer.seconds / ours.seconds:.0f} times",
        )
    result = rsa_jax.simulate("reduction", runs=1_000_000)
    built, saved = (
        timed(lambda: result.trials),
        timed(lambda: result.save(tempfile.mkdtemp(dir=SCRATCH.name))),
    )
    report("its trials built; the whole folder saved", f"{built.seconds:.2f} s; {saved.seconds:.2f} s")
    report(
        "reduction, 10 million dyads, whole process",
        process("-c", "import rsa_jax; rsa_jax.simulate('reduction', runs=10**7).summary"),
    )


def community() -> None:
    first, ours = (timed(lambda: rsa_jax.simulate("community", runs=1000), repeats) for repeats in (1, 2))
    report(
        "community, 1,000 networks",
        f"{ours.seconds:.2f} s, {ours.cpu:.1f} CPU-ms a network (first call {first.seconds:.1f} s)",
    )


def svi() -> None:
    auto = timed(lambda: rsa_jax.simulate("community", runs=1000), 2).cpu / 1000
    slow = timed(
        lambda: rsa_jax.simulate(rsa_jax.load("community", inference="svi", effort=4000), runs=1), 2
    ).cpu
    report(
        "community by svi at 4,000 steps",
        f"{slow:.1f} CPU-s a network: auto is {slow / auto:,.0f} times faster",
    )


def commands() -> None:
    report("rsa-jax --help", cli("--help"))
    for name in ("reduction", "community"):
        report(f"rsa-jax run {name}: cold; cached", "; ".join(cli("run", name, cache=name) for _ in range(2)))


def grid() -> None:
    arguments = ["sweep", "chai-reduction", "--runs", 100, *grid_options(CHAI_GRID)]
    report(
        "chai-reduction, 15,210 settings x 100: cold; cached",
        "; ".join(cli(*arguments, cache="grid") for _ in range(2)),
    )
    settings = pd.MultiIndex.from_product(CHAI_GRID.values(), names=list(CHAI_GRID)).to_frame(index=False)
    peer = timed(
        lambda: numpy_peers.chai_reduction({name: settings[name].to_numpy() for name in settings}, 100)
    )
    ours = timed(lambda: rsa_jax.sweep("chai-reduction", CHAI_GRID, runs=100).summary, 2)
    means = [
        ours.value[ours.value["measure"] == name].groupby("block")["mean"].mean()
        for name in ("length", "accuracy")
    ]
    np.testing.assert_allclose(means, peer.value.mean(axis=0), atol=0.08)
    report(
        "the same in Python, warm",
        f"{ours.seconds:.1f} s; NumPy {peer.seconds:.1f} s: {peer.seconds / ours.seconds:.1f} times",
    )
    report("ten times that grid, cold", cli(*arguments, "--grid=bias=0.01:0.1:10"))


def cores() -> None:
    jobs = {
        "the CHAI grid": f"sweep('chai-reduction', {CHAI_GRID}, runs=100)",
        "community": "simulate('community')",
    }
    for name, call in jobs.items():
        seconds = []
        for count in (1, 2):
            code = (
                f"import os, timeit; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{count}]); "
                f"import rsa_jax; print(timeit.repeat(lambda: rsa_jax.{call}, number=1, repeat=2)[1])"
            )
            seconds.append(float(subprocess.check_output([sys.executable, "-c", code])))
        report(
            f"{name}, warm: one core; two",
            f"{seconds[0]:.1f} s; {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f} times",
        )


def networks() -> None:
    chai = {"alpha": [1, 2, 4, 8, 16], "listener_alpha": [4, 8], "cost_weight": CHAI_GRID["cost_weight"]}
    chai |= {"discount": CHAI_GRID["discount"], "pooling": ["partial", "none", "complete"]}
    report(
        "chai-network, 540 settings x 100, cold",
        cli("sweep", "chai-network", "--runs", 100, *grid_options(chai)),
    )
    for agents in (100, 1000):
        keys = [f"--set={each}" for each in (f"agents={agents}", "topology=mixing", "episodes=20")]
        report(
            f"one community run, {agents:,} agents, 20 episodes, cold",
            cli("run", "community", "--runs", 1, *keys),
        )


def tangrams() -> None:
    report("tangrams, 8 dyads at effort 512, cold", cli("run", "tangrams", "--runs", 8, "--set=effort=512"))


JOBS = {job.__name__: job for job in (reduction, community, commands, grid, cores, networks, svi, tangrams)}

if __name__ == "__main__":
    print(
        f"{jax.devices()[0].device_kind}, {usable_cores()} cores, "
        f"Python {platform.python_version()}, JAX {jax.__version__}"
    )
    print("| Job | Measured |\n|---|---|")
    for chosen in sys.argv[1:] or JOBS:
        JOBS[chosen]()
