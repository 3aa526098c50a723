"""Users' code may change between calls. The result follows it, and unchanged code compiles nothing."""

import sys
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import close, curve, in_process, study

import rsa_jax
from rsa_jax import InputError
from rsa_jax.results import storage
from rsa_jax.runner import job

CHANCES = np.array([[0.6, 0.4], [0.4, 0.6]])
START = np.ones((2, 2))


def from_constant(world, params):
    return jnp.where(numpyro.sample("partner", dist.Bernoulli(CHANCES)), 0.95, 0.05)


def with_fit(high):
    def prior(world, params):
        return jnp.where(numpyro.sample("partner", dist.Bernoulli(0.5).expand(world.shape)), high, 0.05)

    return prior


class Counting:
    def __init__(self, world, params):
        self.rate = params["rate"]

    def start(self, key):
        return jnp.clip(START, 0, 5)

    def speak(self, state, target, context):
        return jnp.log(state[:, target])

    def listen(self, state, utterance, context):
        return jnp.log(state[utterance])

    def observe(self, state, seen):
        return state.at[seen.utterance, seen.target].add(self.rate)


def last_accuracy(prior, **options):
    return curve(
        rsa_jax.simulate(rsa_jax.load("arbitrariness", prior=prior), runs=200, **options), "accuracy"
    )[-1]


def test_other_code_of_the_same_name_gets_no_old_results(tmp_path):
    assert last_accuracy(with_fit(0.95), out=tmp_path) > 0.75
    with pytest.raises(InputError, match="other code"):
        last_accuracy(with_fit(0.05), out=tmp_path)
    close(last_accuracy(with_fit(0.05), out=tmp_path, overwrite=True), 0.5, 0.1)
    experiment = rsa_jax.load("arbitrariness", prior=with_fit(0.05))
    assert not rsa_jax.simulate(experiment, runs=200, out=tmp_path).reused


def test_the_same_code_compiles_nothing_again():
    last_accuracy(with_fit(0.95))
    events = []

    def note(event, seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        last_accuracy(with_fit(0.95), seed=1)
        assert not [event for event in events if "mlir" in event or "backend_compile" in event]
        jax.jit(lambda x: x + 1)(0.0)
        assert [event for event in events if "mlir" in event]
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_numpy_constants_work_in_both_precisions_and_may_change(monkeypatch):
    monkeypatch.setitem(globals(), "CHANCES", CHANCES.copy())
    experiment = rsa_jax.load("arbitrariness", prior=from_constant, alpha=3)
    games = rsa_jax.simulate(experiment, runs=30)
    assert rsa_jax.replay(experiment, games)["log_p_utterance"].notna().all()
    close(rsa_jax.predict(experiment).lexicon, 0.05 + 0.9 * CHANCES, 1e-9)
    assert rsa_jax.simulate(experiment, runs=30).trials.equals(games.trials)
    CHANCES[:] = 1 - np.eye(2)
    close(rsa_jax.predict(experiment).lexicon, 0.05 + 0.9 * CHANCES, 1e-9)


class Tables:
    START = START


@jax.jit
def helper(scores):
    return scores + Tables.START[0]


class Fixed:
    def __init__(self, scores):
        self.scores = scores

    def __call__(self, view, target, params):
        return helper(jnp.zeros(2) + self.scores) * (1 if self.scores is Tables.START.base else -1)


def test_arrays_are_current_and_themselves_however_a_rule_reaches_them(monkeypatch):
    scores = np.array([1.0, 0.0])
    monkeypatch.setattr(Tables, "START", scores[None])
    experiment = rsa_jax.load("arbitrariness", utility=Fixed(scores))
    for first in (1.0, -0.5):
        scores[0] = first
        close(rsa_jax.predict(experiment).speaker.loc["o1", "w1"], 1 / (1 + np.exp(-2 * first)), 1e-9)


def test_an_agents_class_may_read_numpy_constants():
    experiment = rsa_jax.load("arbitrariness", agent=Counting, parameters={"rate": 1.0})
    replayed = rsa_jax.replay(experiment, rsa_jax.simulate(experiment, runs=5))
    close(replayed.query("trial == 1")["log_p_utterance"], np.full(5, np.log(0.5)), 1e-9)


@jax.tree_util.register_dataclass
@dataclass
class Scaled:
    high: float

    def __call__(self, world, params):
        high = jax.tree.leaves(self)[0] if type(self) is Scaled else 0.0
        return jnp.where(numpyro.sample("partner", dist.Bernoulli(CHANCES)), high, 0.05)


def test_a_callable_object_keeps_its_class():
    lexicon = rsa_jax.predict(rsa_jax.load("arbitrariness", prior=Scaled(0.55))).lexicon
    close(lexicon, 0.05 + 0.5 * CHANCES, 1e-9)


TREATED = object()


class Conditional:
    def __init__(self, condition, high):
        self.condition, self.tables = condition, {"high": np.full((2, 2), high)}

    def __call__(self, world, params):
        high = jnp.clip(self.tables["high"], 0, 1) if self.condition is TREATED else 0.0
        return jnp.where(numpyro.sample("partner", dist.Bernoulli(0.5).expand(world.shape)), high, 0.05)


def test_an_object_keeps_its_identity_and_its_later_changes_reach_no_other():
    first, second = Conditional(TREATED, 0.95), Conditional(TREATED, 0.95)
    close(rsa_jax.predict(rsa_jax.load("arbitrariness", prior=first)).lexicon, np.full(4, 0.5), 1e-9)
    experiment = rsa_jax.load("arbitrariness", prior=first, record=["beliefs"], blocks=1, alpha=0)
    rsa_jax.simulate(experiment, runs=2)
    first.tables["high"][:] = 0.05
    # Another number of runs traces the cached kernel again.
    beliefs = rsa_jax.simulate(rsa_jax.load(experiment, prior=second), runs=3).beliefs
    close(beliefs["meaning"].mean(), 0.5, 1e-5)


def test_named_code_is_read_as_it_is_now(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for factor, folder in ((2, "mine"), (2, "mine"), (3, "mine-2")):
        status, shown, _ = in_process("run", study(tmp_path / "a", factor))
        assert status == 0 and shown.endswith(f"written to results/{folder}\n")
        assert curve(rsa_jax.open_result(f"results/{folder}"), "scaled")[0] == factor
    assert curve(rsa_jax.simulate(study(tmp_path / "b", 4)), "scaled")[0] == 4
    assert not {"mine", "helper"} & sys.modules.keys()
    (tmp_path / "a" / "mine.py").write_text("raise SystemExit\n")
    assert curve(rsa_jax.open_result("results/mine"), "scaled")[0] == 2


def test_a_named_function_may_import_its_helpers_when_it_is_called(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "__init__.py").write_text(
        "def m(games):\n    from . import h\n    return h.K * games.length"
    )
    (tmp_path / "mine.toml").write_text('measures = ["lab:m"]\nruns = 20\n')
    for factor in (2, 3):
        (tmp_path / "lab" / "h.py").write_text(f"K = {factor}")
        assert curve(rsa_jax.simulate(tmp_path / "mine.toml"), "m")[0] == factor


def test_a_named_module_may_run_its_own_experiment_as_it_is_imported(tmp_path):
    file = study(tmp_path, 2)
    with (tmp_path / "mine.py").open("a") as module:
        module.write(f"import rsa_jax\nrsa_jax.simulate({str(file)!r})\n")
    assert curve(rsa_jax.simulate(file), "scaled")[0] == 2


def test_a_measure_that_changes_unseen_is_never_mixed_with_its_old_values(tmp_path, monkeypatch):
    factor = [2]
    experiment = rsa_jax.load("arbitrariness", measures=[lambda games: factor[0] * games.length], runs=20)
    monkeypatch.setattr(job, "SHARD_TRIALS", 60)
    held, swept = rsa_jax.simulate(experiment), rsa_jax.sweep(experiment, {"alpha": [1]})
    rsa_jax.simulate(experiment, out=tmp_path / "finished")
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(storage, "write_experiment", lambda *_: 1 / 0)
        rsa_jax.simulate(experiment, out=tmp_path / "unfinished")
    factor[0] = 3
    assert set(held.runs.query("measure == '<lambda>'")["value"]) == {2}
    assert len(swept.trials) == 120
    with pytest.raises(rsa_jax.ComputeError, match="other numbers"):
        swept.runs  # noqa: B018
    for folder in (tmp_path / "finished", tmp_path / "unfinished"):
        with pytest.raises(InputError, match="your code no longer gives"):
            rsa_jax.simulate(experiment, out=folder)
        assert set(curve(rsa_jax.simulate(experiment, out=folder, overwrite=True), "<lambda>")) == {3}


def at_least(games, words=1):
    found = np.ma.masked_where(games.trials.target == 0, (games.length >= words) & (games.trials.target == 1))
    games.length[:] = 9
    return found


def test_partial_measures_are_numbered_and_not_stored_as_their_function(tmp_path):
    measures = [partial(at_least, words=1), partial(at_least, words=2)]
    result = rsa_jax.simulate(rsa_jax.load("arbitrariness", measures=measures), runs=20, out=tmp_path)
    assert [curve(result, name)[0] for name in ("at_least_1", "at_least_2", "length")] == [1, 0, 1]
    with pytest.raises(InputError, match="function made in Python"):
        rsa_jax.simulate(tmp_path / "experiment.toml")
