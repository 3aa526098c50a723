"""The simulator's features that have no peer."""

import shutil
from collections.abc import Iterator
from functools import partial

import rsa_jax
from harness.rows import Bench, Row, process_rows, row, warm_row
from harness.timing import cold_and_cached, command, first_and_warm, once
from harness.workload import Workload

#: Seconds for a whole command, cold and cached.
PRESET_GOALS = {"reduction": (3.5, 2), "community": (10, 4.5)}


def presets(bench: Bench) -> Iterator[Row]:
    """Every two-object preset at its default size, and then with another seed and number of runs."""
    for arguments in (["--help"], ["list"]):
        yield row(f"`rsa-jax {arguments[0]}`", "command", command(*arguments))
    names = [name for name in rsa_jax.presets() if rsa_jax.load(name).objects == 2]
    for name in bench.size(names, names[:1]):
        other = "--seed", 5, "--runs", rsa_jax.load(name).runs * 9 // 10
        cold, cached = process_rows(f"`rsa-jax run {name}`", *cold_and_cached("run", name, then=other))
        goals = PRESET_GOALS.get(name, (15, 8))
        yield from (cold.within(goals[0]), cached.within(goals[1]))


def tables(bench: Bench) -> Iterator[Row]:
    """Building, saving, opening and plotting a large result."""
    workload, folder = Workload("reduction", bench.size(1_000_000, 2000)), bench.scratch / "result"
    # A small result first, so that no row below pays for an import.
    rsa_jax.simulate(workload.preset, runs=100).save(folder)
    shutil.rmtree(folder)
    result = rsa_jax.simulate(workload.preset, runs=workload.runs)
    yield row(f"{workload}: building `trials`", "Python", once(lambda: result.trials)).within(1)
    saved = once(partial(result.save, folder))
    yield row("Saving it", "Python", saved, note="the whole folder, with `runs` and the figure").within(1)
    yield row("Opening it and reading `trials`", "Python", once(lambda: rsa_jax.open_result(folder).trials))
    summarised = once(lambda: result.summarize(["block", "utterance"]))
    yield row("`summarize` by block and utterance", "Python", summarised).within(1)
    yield row(str(workload), "command, cold", command(*workload.arguments))


def exact(bench: Bench) -> Iterator[Row]:
    """Exact curves, for one setting and for a sweep."""
    experiment = rsa_jax.load(bench.size("reduction", "arbitrariness"))
    case = f"`{experiment.name}`, exact"
    yield warm_row(case, *first_and_warm(lambda: rsa_jax.simulate(experiment, exact=True).summary))
    grid = {"alpha": "1:20:4"}
    timings = first_and_warm(lambda: rsa_jax.sweep(experiment, grid, exact=True).summary)
    yield warm_row(f"{case}, 4 settings", *timings)
    yield row(case, "command, cold", command("run", experiment.name, "--exact"))


def societies(bench: Bench) -> Iterator[Row]:
    """Large networks of Bayesian and of reinforcement agents."""
    keys = {"agents": bench.size(1000, 6), "topology": "mixing", "episodes": bench.size(20, 2)}
    bayesian = Workload("community", 1, keys)
    yield row(str(bayesian), "command, cold", command(*bayesian.arguments))
    rival = Workload("arbitrariness", bench.size(32, 2), keys).but(
        agent="reinforcement", topology="small-world"
    )
    yield warm_row(str(rival), *first_and_warm(rival.summary))


def predict(bench: Bench) -> Iterator[Row]:
    """What one agent would do next, under a discrete prior and a continuous one."""
    history = [
        {"role": "speaker", "target": "o1", "utterance": "w1 w2", "response": "o1"},
        {"role": "listener", "target": "o2", "utterance": "w3", "response": "o2"},
    ] * 4
    for name in bench.size(["reduction", "community"], ["reduction"]):
        timings = first_and_warm(partial(rsa_jax.predict, name, history))
        yield warm_row(f"`predict` for `{name}` after {len(history)} trials", *timings)


def populations(bench: Bench) -> Iterator[Row]:
    """A large society with turnover, under an exact prior and a sampled one, and the newcomer."""
    keys = {
        "agents": bench.size(1000, 6),
        "topology": "mixing",
        "episodes": bench.size(200, 3),
        "turnover": 0.05,
    }
    for preset in bench.size(["chai-reduction", "community"], ["chai-reduction"]):
        workload = Workload(preset, 1, keys | {"blocks": 4})
        yield row(str(workload), "command, cold", command(*workload.arguments)).within(120).under(2)
    for name in bench.size(["newcomer"], []):
        cold, cached = process_rows(f"`rsa-jax run {name}`", *cold_and_cached("run", name))
        yield from (cold, cached.within(10))
