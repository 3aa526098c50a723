"""How warm times grow with each size, and fall with cores. These rows make the figure."""

import os
from collections.abc import Iterator

import numpy as np

from harness.rows import Bench, Row, warm_row
from harness.timing import first_and_warm, python
from harness.workload import Workload
from jobs.discrete import CHAI_GRID, TINY_GRID
from rsa_jax.runner.devices import usable_cores

#: Seconds of repeated calls for each point.
PATIENCE = 0.3
#: A process takes its cores before JAX starts, so each count needs its own.
ON_CORES = """
import os, timeit
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{count}])
import rsa_jax
call = lambda: rsa_jax.sweep(rsa_jax.load({w.preset!r}, **{w.changes}), {w.grid}, runs={w.runs}).summary
print(min(timeit.repeat(call, number=1, repeat=3)[1:]))
"""


def scaling(bench: Bench) -> Iterator[Row]:
    """Runs, lexicons, trials, agents and settings."""
    runs, fading = bench.size(2048, 64), {"discount": 0.8}
    society = {"topology": "mixing", "episodes": 4, "pooling": "none"}
    curves: dict[tuple[str, str], dict[int, Workload]] = {
        ("runs", "reduction"): {n: Workload("reduction", n) for n in (10**3, 10**4, 10**5, 10**6)},
        ("runs", "reduction, discount 0.8"): {
            n: Workload("reduction", n, fading) for n in (10**3, 10**4, 10**5)
        },
        ("lexicons", f"reduction, discount 0.8, {runs:,} runs"): {
            5**words: Workload("reduction", runs, fading | {"words": words}) for words in (3, 4, 5, 6)
        },
        ("trials", f"chai-reduction, {runs:,} runs"): {
            2 * blocks: Workload("chai-reduction", runs, {"blocks": blocks}) for blocks in (8, 32, 128)
        },
        ("agents", "chai-reduction, 32 runs, 4 episodes"): {
            n: Workload("chai-reduction", 32, society | {"agents": n}) for n in (10, 100, 1000)
        },
        ("settings", "chai-reduction, 100 runs"): {
            n: Workload("chai-reduction", 100, grid={"alpha": np.linspace(1, 16, n).tolist()})
            for n in (10, 100, 4000)
        },
    }
    for (axis, name), points in curves.items():
        for size, workload in list(points.items())[: bench.size(None, 2)]:
            yield warm_row(name, *first_and_warm(workload.summary, PATIENCE), axis=axis, size=size)


def cores(bench: Bench) -> Iterator[Row]:
    """Two sweeps on one core, two, four and so on."""
    if not hasattr(os, "sched_setaffinity"):
        yield Row("Skipped", note="this system cannot confine a process to some cores")
        return
    counts = sorted({min(2**power, usable_cores()) for power in range(usable_cores().bit_length() + 1)})
    workloads = [
        Workload("chai-reduction", 100, grid=bench.size(CHAI_GRID | {"epsilon": [0.01]}, TINY_GRID)),
        Workload("community", 256, grid={"alpha": [12]}),
    ]
    for workload in bench.size(workloads, workloads[:1]):
        times: list[float] = []
        for count in counts:
            times.append(float(python("-c", ON_CORES.format(count=count, w=workload)).value))
            note = f"{times[0] / times[-1]:.2f} times one core"
            yield Row(str(workload), "Python, warm", times[-1], note=note, axis="cores", size=count)
