"""Discrete priors beside their peers, with and without rsa_jax's short cuts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.machine import accelerated, lanes
from harness.racing import race
from harness.rows import Bench, Row, process_rows, row
from harness.timing import cold_and_cached, command, first_and_warm, python
from harness.workload import Workload
from peers import product
from rsa_jax.runner.devices import usable_cores

SHARPNESS = [1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096, 16384, 65536, 262144]
CHAI_GRID = {
    "alpha": SHARPNESS,
    "listener_alpha": SHARPNESS,
    "discount": [0.6, 0.8, 1],
    "cost_weight": [0, 0.12, 0.24, 0.36, 0.48, 0.6],
    "epsilon": [0.1, 0.01, 0.001, 0.0001, 0.00001],
}
NETWORK_GRID = {"alpha": [1, 2, 4, 8, 16], "listener_alpha": [4, 8]}
NETWORK_GRID |= {name: CHAI_GRID[name] for name in ("cost_weight", "discount")}
TINY_GRID = {"alpha": [2, 8], "discount": [0.6, 1]}
CONTEXTS = {"objects": 3, "words": 6, "conjunctions": "same-object", "contexts": 2}
DIRECT = "no"


def reduction(bench: Bench) -> Iterator[Row]:
    """`reduction` with 100,000 dyads, a million and ten million."""
    shared = "yes: dyads that saw the same things share a decision"
    yield race(Workload("reduction", bench.size(100_000, 1000)), shared)
    yield race(Workload("reduction", bench.size(1_000_000, 4000)), shared).faster(30)
    huge = Workload("reduction", bench.size(10_000_000, 10_000))
    code = f"import rsa_jax; rsa_jax.simulate({huge.preset!r}, runs={huge.runs}).summary"
    yield row(str(huge), "Python, whole process, cold", python("-c", code))


def discount(bench: Bench) -> Iterator[Row]:
    """Fading evidence on 625 and 15,625 lexicons, and a plain matrix product of each one's shape."""
    for words, runs in ((4, bench.size(100_000, 512)), (6, bench.size(8192, 32))):
        workload = Workload("reduction", runs, {"discount": 0.8, "words": words})
        raced = race(workload, "yes: dyads with the same history so far share a decision")
        yield raced
        # Recording the choices' probabilities turns the table of states off.
        fewer = replace(workload, runs=runs // 4)
        timing = first_and_warm(fewer.but(record=["probabilities"]).summary)[1]
        dense = row(f"{fewer}, by the dense kernel", "Python, warm", timing)
        yield dense
        yield _product(fewer, dense)


def _product(workload: Workload, raced: Row) -> Row:
    """Each decision multiplies an agent's weights by a table of utterances and objects."""
    model = workload.job.model
    _, utterances, objects, lexicons = model.fit.shape
    rows, columns = 2 * workload.runs * model.blocks * model.block_size, utterances * objects
    ways = {"NumPy": (product.by_numpy, usable_cores()), "JAX": (product.by_jax, lanes())}
    timings = []
    for name, (multiply, cores) in ways.items():
        for weights in (2**24, 2**27) if name == "JAX" and accelerated() else (2**17, 2**20):
            chunk = min(workload.runs, max(16, weights // lexicons))
            count = max(1, rows // (chunk * cores))
            call = partial(multiply, cores, (chunk, lexicons, columns), count)
            each_row = first_and_warm(call, 0.3)[1].seconds / (count * chunk * cores)
            timings.append((each_row * rows, name, chunk))
    seconds, name, chunk = min(timings)
    assert raced.seconds
    speed = 2 * rows * lexicons * columns / seconds / 1e9
    note = f"{speed:,.0f} GFLOP/s; the whole simulation takes {raced.seconds / seconds:.2f} times as long"
    case = f"A plain float32 product, {rows:,} × {lexicons:,} by {lexicons:,} × {columns}"
    return Row(case, f"{name}, warm, in chunks of {chunk:,} rows", seconds, note=note)


def contexts(bench: Bench) -> Iterator[Row]:
    """Random contexts of two objects among three, on 729 lexicons."""
    yield race(Workload("chai-reduction", bench.size(16_384, 256), CONTEXTS), DIRECT)


def long(bench: Bench) -> Iterator[Row]:
    """Games of 200 trials."""
    yield race(Workload("reduction", bench.size(4096, 256), {"blocks": bench.size(200, 20)}), DIRECT)


def grid(bench: Bench) -> Iterator[Row]:
    """The authors' grid for `chai-reduction`."""
    workload = Workload("chai-reduction", 100, grid=bench.size(CHAI_GRID, TINY_GRID))
    yield race(workload, DIRECT)
    cold, cached = process_rows(str(workload), *cold_and_cached(*workload.arguments))
    yield from (cold.within(6), cached.within(3.5))


def network(bench: Bench) -> Iterator[Row]:
    """A grid for `chai-network` of the authors' size. The peers play its partial pooling."""
    workload = Workload("chai-network", 100, grid=bench.size(NETWORK_GRID, TINY_GRID))
    yield race(workload, DIRECT)
    whole = replace(workload, grid=workload.grid | {"pooling": ["partial", "none", "complete"]})
    yield row(str(whole), "command, cold", command(*whole.arguments)).within(60)
