"""Experiments drawn at random from the documented keys, so that no kernel is tuned to the other jobs."""

import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from harness.racing import race
from harness.rows import Bench, Row, row, warm_row
from harness.timing import command, first_and_warm
from harness.workload import Workload
from rsa_jax import InputError
from rsa_jax.runner.job import Job

SMALL_RUNS = 200
#: A large job has about this many updates of a lexicon's weight, and a trial counts as this many more.
LARGE_WORK, TRIAL_WORK = 6e8, 40
MOST_LEXICONS = 20_000
Keys = dict[str, Any]


def draws(bench: Bench) -> Iterator[Row]:
    """Twenty experiments with discrete priors, drawn at random. The peers can play the first twelve."""
    rng, ratios = random.Random(bench.seed), []
    for draw in bench.size([_dyads] * 10 + [_networks] * 2 + [_anything] * 8, [_dyads, _anything]):
        small, large = draw_workloads(draw, rng)
        for workload in bench.size((small, large), (small,)):
            if draw is _anything:
                yield warm_row(str(workload), *first_and_warm(workload.summary))
            else:
                raced = race(workload, "")
                ratios.append((workload is large, raced.ratio))
                yield raced
            yield row(str(workload), "command, cold", command(*workload.arguments))
    for is_large, name in bench.size(enumerate(["small", "large"]), [(0, "small")]):
        own = [ratio for size, ratio in ratios if size == is_large and ratio]
        note = f"median {statistics.median(own):.2f}, worst {min(own):.2f}"
        yield Row(f"Seed {bench.seed}: the {name} jobs' gains on their best peers", note=note)


def draw_workloads(
    draw: Callable[[random.Random], Workload], rng: random.Random
) -> tuple[Workload, Workload]:
    """A small job and a large one, of an experiment that is valid and whose lexicons can be listed."""
    while True:
        small = draw(rng)
        try:
            plan = Job(small.experiment).plans[0]
        except InputError:
            continue
        if not plan.effort and plan.cost.lexicons <= MOST_LEXICONS:
            break
    runs = LARGE_WORK / (plan.structure.trials_per_run * (plan.cost.lexicons + TRIAL_WORK))
    if rng.random() < 0.5:
        return small, replace(small, runs=max(2 * small.runs, round(runs)))
    each = min(rng.choice([20, 50, 100, 300, 1000]), 5 * small.runs)
    alphas = [round(1 + 15 * rng.random(), 3) for _ in range(min(200, max(2, round(runs / each / 3))))]
    grid = {"alpha": sorted(set(alphas)), "cost_weight": [0.1, 0.25, 0.4]}
    changes = {name: value for name, value in small.changes.items() if name not in grid}
    return small, Workload(small.preset, each, changes, grid)


def _rules(rng: random.Random) -> Keys:
    return {
        "alpha": rng.choice([2, 4, 7, 12]),
        "listener_alpha": rng.choice([1, 3, 8]),
        "imagined_listener": rng.choice(["literal", "pragmatic"]),
        "utility": rng.choice(["log-mean", "mean-log"]),
        "listener": rng.choice(["mean", "softmax"]),
        "learn_from": rng.choice(["target", "response"]),
        "epsilon": rng.choice([0.001, 0.01, 0.1]),
        "discount": rng.choice([0.6, 0.9, 1, 1]),
        "targets": rng.choice(["first", "random", "ordered", "shuffled"]),
        "swap_roles": rng.choice(["never", "block"]),
    }


def _dyads(rng: random.Random) -> Workload:
    preset = rng.choice(["reduction", "chai-reduction"])
    objects = 2 if preset == "reduction" else rng.choice([2, 3, 4])
    keys = _rules(rng) | {
        "objects": objects,
        "words": rng.randint(objects, 8),
        "max_length": rng.choice([1, 2]),
        "blocks": rng.choice([3, 6, 10, 20, 50]),
    }
    if keys["max_length"] == 2:
        keys["conjunctions"] = rng.choice(["all", "same-object"])
    if objects > 2 and rng.random() < 0.5:
        keys["contexts"] = rng.randint(2, objects - 1)
    return Workload(preset, SMALL_RUNS, keys)


def _networks(rng: random.Random) -> Workload:
    keys = {"words": rng.choice([2, 4, 6]), "blocks": rng.choice([2, 4, 8]), "max_length": rng.choice([1, 2])}
    return Workload("chai-network", SMALL_RUNS, _rules(rng) | keys)


def _anything(rng: random.Random) -> Workload:
    """A dyad or a network as above, with some of the keys that the peers lack."""
    plain = rng.choice([_dyads, _dyads, _networks])(rng)
    agents = rng.choice([4, 7, 20, 100])
    society = {"agents": agents, "blocks": rng.choice([1, 2, 4]), "episodes": rng.choice([3, 5, 12, 40])}
    options = [
        society | {"topology": "mixing"},
        society | {"topology": "small-world", "degree": 2},
        society | {"topology": "mixing", "turnover": 0.1},
        society | {"topology": "communities", "communities": 2, "measures": ["alignment", "conventions"]},
        *({"depth": 2}, {"lapse": 0.05}, {"feedback": False}, {"post_test": True}, {"repair_above": 0.8}),
        *({"swap_roles": "trial"}, {"learn_from": "utterance"}, {"recursion": "marginal"}, {"alpha": 1000}),
        *({"measures": ["overlap", "vocabulary"]}, {"agent": "reinforcement"}, {"record": ["probabilities"]}),
    ]
    keys = plain.changes | (rng.choice(options[:4]) if rng.random() < 0.6 else {})
    for more in rng.sample(options[4:], 2):
        keys |= more
    return Workload(
        plain.preset, max(1, 2 * SMALL_RUNS // keys.get("agents", 2) // keys.get("episodes", 1)), keys
    )
