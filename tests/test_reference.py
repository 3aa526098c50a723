"""The presets against the authors' programs and converged filters (see reference/README.md)."""

import jax
import numpy as np
import pandas as pd
import pytest
from support import close, curve, reference

import rsa_jax
from rsa_jax.game.state_table import Merging, expected_trials


def chances(logs):
    return np.exp(pd.DataFrame(logs).T)


def assert_matches(actual, logs):
    close(actual, chances(logs).loc[actual.index, actual.columns], 1e-4)


@pytest.mark.parametrize("name", ["arbitrariness", "reduction"])
def test_2017_predictions(name):
    for case in reference(name)["cases"]:
        experiment = rsa_jax.load(name, **case["params"])
        for role in ("speaker", "listener"):
            view = rsa_jax.predict(experiment, [row | {"role": role} for row in case["history"]])
            assert_matches(getattr(view, role), case[f"{role}_logp"])


@pytest.mark.parametrize("name", ["chai-arbitrariness", "chai-reduction"])
def test_chai_predictions(name):
    for case in reference(name)["cases"]:
        view = rsa_jax.predict(rsa_jax.load(name, **case["params"]), case["history"])
        assert_matches(view.speaker, case["speaker_logp"])
        assert_matches(view.listener, case["listener_logp"])


@pytest.mark.parametrize("name", ["arbitrariness", "reduction"])
def test_2017_curves(name):
    for case in reference(name)["exact_curves"]:
        experiment = rsa_jax.load(name, alpha=case["alpha"], cost_weight=case["cost_weight"])
        exact, sampled = rsa_jax.simulate(experiment, exact=True), rsa_jax.simulate(experiment, runs=100_000)
        for measure in case.keys() & {"length", "accuracy"}:
            close(curve(exact, measure), case[measure], 1e-6)
            assert (abs(curve(sampled, measure) - case[measure]) < 4 * curve(sampled, measure, "se")).all()


@pytest.mark.parametrize(("name", "blocks"), [("chai-arbitrariness", 3), ("chai-reduction", 1)])
def test_chai_curves(name, blocks):
    first, sampled = reference(name)["exact_first_trials"], reference(name)["sampled_curves"]
    game, params, _ = rsa_jax.assemble(rsa_jax.load(name, blocks=blocks))
    exact = expected_trials(game, params, Merging(any_order=False, by_target=True))
    ours = rsa_jax.simulate(name, runs=20_000).summarize("trial")
    for measure, expected in zip(("length", "accuracy"), exact, strict=True):
        close(expected[: len(first[measure])], first[measure], 1e-4)
        rows = ours[ours["measure"] == measure].iloc[: len(sampled[measure]["mean"])]
        sd = rows["se"] * rows["n"] ** 0.5
        assert (
            abs(rows["mean"] - sampled[measure]["mean"][: len(rows)]) <= 4 * sd / sampled["runs"] ** 0.5
        ).all()


@pytest.mark.parametrize(
    ("pooling", "key"), [("partial", "partial"), ("none", "no"), ("complete", "complete")]
)
def test_chai_network_curves(pooling, key):
    result = rsa_jax.simulate(rsa_jax.load("chai-network", pooling=pooling), runs=3000)
    for measure, expected in reference("chai-network")[f"{key}_pooling"].items():
        close(curve(result, measure), expected, 0.03)


def test_community_tables():
    game, params, _ = rsa_jax.assemble(rsa_jax.load("community", effort=64))
    theory, world = game.agent.theory, game.schedule.world
    tables = jax.jit(theory.tables)
    for case in reference("community-tables")["cases"]:
        lexicon = np.array([case["lexicon"][word] for word in world.words], np.float32)
        ours = tables(lexicon[..., None], 0, params | jax.tree.map(np.float32, case["params"]))
        ours = [theory.meaning(lexicon, world, params), *(table[..., 0] for table in ours[:3])]
        for name, actual in zip(("meaning", "log_L0", "log_S1", "log_L1"), ours, strict=True):
            expected = np.array([case[name][utterance] for utterance in world.utterances])
            assert (abs(actual - expected) <= 1e-3 * np.maximum(1, abs(expected))).all()


@pytest.mark.parametrize("name", ["community", "community-free"])
def test_community_curves(name):
    result, expected = rsa_jax.simulate(name, runs=2000), reference("community-curves")[name]
    for measure in ("length", "in_group_length", "out_group_length"):
        close(curve(result, measure), expected[measure], 0.04)
    close(curve(result, "accuracy"), expected["accuracy"], 0.03)


@pytest.mark.slow
def test_nearly_alike_partners():
    """Expected values: benchmarks/reference_curves.csv, 1,536 networks of 524,288 particles an agent."""
    result = rsa_jax.simulate(rsa_jax.load("community", partner_sd=0.1, effort=4096), runs=512)
    accuracy = [0.497, 0.614, 0.717, 0.820, 0.650, 0.783, 0.864, 0.880, 0.833, 0.869, 0.918, 0.926]
    close(curve(result, "accuracy"), accuracy, 0.05)
    close([curve(result, "in_group_length"), curve(result, "out_group_length")], [1.0, 1.485], 0.05)


def ask(experiment, case):
    asked = {
        "current": {},
        "new_in_group": {"partner": "new"},
        "new_out_group": {"partner": "new", "community": "far"},
    }
    return rsa_jax.predict(experiment, case["history"], **asked[case["about"]])


@pytest.mark.parametrize(
    ("changes", "cases", "tolerance"),
    [
        ({}, [4, 6, 12], 0.02),
        pytest.param({}, [0, 1, 2, 3, 5, 7, 8, 9, 10, 11], 0.02, marks=pytest.mark.slow),
        ({"inference": "particles", "effort": 8192}, [4, 6], 0.04),
        pytest.param({"inference": "nuts", "effort": 3000}, [4], 0.05, marks=pytest.mark.slow),
        ({"inference": "svi"}, [2, 6], 0.07),
    ],
    ids=["auto", "auto, the other cases", "particles", "nuts", "svi"],
)
def test_community_beliefs(changes, cases, tolerance):
    for number in cases:
        case = reference("community-beliefs")["cases"][number]
        listener = ask(rsa_jax.load("community", **changes), case).listener
        close(listener, [case["listener_p"][utterance] for utterance in listener.index], tolerance)
