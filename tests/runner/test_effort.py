"""How a sampled engine's effort is chosen and reported, and the table of first choices that it rests on."""

import itertools
import math

import jax
import numpy as np
import pandas as pd
import particle_filter
import pytest
import scipy.signal
from scipy.special import softmax
from support import bank_efforts, close, curve, in_process

import rsa_jax
from rsa_jax.game.opening import ROOT, UNLISTED
from rsa_jax.inference import streamed_bank
from rsa_jax.inference.engine import MemoryShape, Pooling
from rsa_jax.inference.linear_algebra import inverse, shortfall
from rsa_jax.inference.shared_lexicons import CountMemory
from rsa_jax.inference.streamed_bank import Chunks, StreamedBank
from rsa_jax.runner import checked_runs, job
from rsa_jax.runner.effort import check_effort
from rsa_jax.runner.job import Job
from rsa_jax.runner.opening import find_opening

#: Dyads whose speakers stand near ties. Costs of their own rule out a shared bank, but not a short test.
NOISY = rsa_jax.load(
    "community", agents=2, blocks=2, post_test=False, alpha=16, vary={"bias": {"agents": [0.1, 0.1]}}
)


def plan_of(**changes):
    return Job(rsa_jax.load("community", **changes)).plans[0]


@pytest.mark.parametrize(
    ("changes", "errors", "tried", "within"),
    [
        ({}, [0.04], [2**12], True),
        ({}, [0.3, math.inf, 0.03], [2**12, 2**14, 2**16], True),
        ({"tolerance": 0.5}, [0.3], [2**12], True),
        ({}, [0.05] * 5, [2**12, 2**14, 2**16, 2**18, 2**20], False),
        ({}, [0.9, 0.9, 0.9], [2**12, 2**14, 2**16], False),
        ({"effort": 100}, [0.9], [100], True),
    ],
)
def test_effort_rises_until_the_error_is_tolerable_or_past_hope(changes, errors, tried, within):
    remaining, compared = iter(errors), []

    def error(effort, quarter):
        compared.append((effort, quarter.effort))
        return next(remaining)

    checked = check_effort(plan_of(**changes), lambda plan: plan.effort, error)
    assert compared == [(effort, effort // 4) for effort in tried]
    assert (checked.answer, checked.error, checked.within_tolerance) == (tried[-1], errors[-1], within)


def test_exact_beliefs_have_no_numerical_error():
    assert rsa_jax.simulate("reduction", runs=100).diagnostics["numerical_error"].item() == 0


def test_a_noisy_setting_is_raised_whatever_the_number_of_runs(monkeypatch):
    bank_efforts(monkeypatch, 1024, 2**16)
    loose = rsa_jax.load(NOISY, tolerance=0.06)
    few = rsa_jax.simulate(loose, runs=3)
    monkeypatch.setattr(job, "SHARD_TRIALS", 16 * 4 * 40)
    many = rsa_jax.simulate(loose, runs=80)
    columns = ["effort", "numerical_error"]
    pd.testing.assert_frame_equal(few.diagnostics[columns], many.diagnostics[columns])
    assert few.diagnostics["effort"].item() > 1024 and few.diagnostics["numerical_error"].item() <= 0.06
    pd.testing.assert_frame_equal(few.trials, many.trials.query("run <= 3"))


def test_a_setting_that_misses_its_tolerance_gets_no_numbers(monkeypatch):
    bank_efforts(monkeypatch, 1024, 1024)
    with pytest.raises(rsa_jax.ComputeError, match=r"numerical error is still .* at effort 1,024"):
        rsa_jax.simulate(NOISY, runs=64)
    swept = rsa_jax.sweep(NOISY, {"alpha": [1, 16]}, runs=64)
    assert (swept.diagnostics["status"] == "ok").tolist() == [True, False]
    assert swept.summary.query("alpha == 16")["mean"].isna().all()


def test_the_error_of_a_set_effort_is_reported_and_near_the_truth(tmp_path):
    (tmp_path / "noisy.toml").write_text(rsa_jax.experiment.loading.to_toml(rsa_jax.load(NOISY, effort=1024)))
    status, output, _ = in_process("run", tmp_path / "noisy.toml", "--runs", 2000, "--out", tmp_path / "out")
    assert status == 0 and "exceeds the standard errors; raise effort" in output
    rough = rsa_jax.open_result(tmp_path / "out")
    converged = rsa_jax.simulate(rsa_jax.load(NOISY, vary={}), runs=2000)
    true_error = np.abs(curve(rough, "length") - curve(converged, "length")).max()
    assert true_error > 0.08 and 0.5 < rough.diagnostics["numerical_error"].item() / true_error < 2


def test_a_shift_persists_as_far_as_the_runs_own_lengths_do():
    rng = np.random.default_rng(0)
    for slope, expected in ((0.9, 0.9), (0.2, 0.6)):
        lengths = scipy.signal.lfilter([1], [1, -slope], rng.normal(size=(2000, 12)))
        close(checked_runs._persistence(lengths + np.arange(12)), expected, 0.02)


def test_the_opening_against_importance_sampling():
    keys = {"alpha": 5, "cost_weight": 2}
    plan = plan_of(**keys)
    opening = find_opening(plan, plan.structure.params)
    scores = np.random.default_rng(0).normal(size=(4, 2, 2_000_000))
    speaker, listener = map(
        np.array, particle_filter.tables(0.1 * particle_filter.LEANS + 3**0.5 * scores, keys)
    )
    evidence, node = np.zeros((2, scores.shape[-1])), ROOT
    for number in range(8):
        side, target = number // 2 % 2, number % 2
        weights = softmax(evidence, axis=1)
        speaking = softmax(5 * listener[:, target] @ weights[side] - 2 * particle_filter.LENGTHS)
        close(opening.speaking[node, 0, target], speaking, 0.03)
        said = speaking.argmax()
        close(opening.listening[node, 0, said], np.exp(listener[said]) @ weights[1 - side], 0.01)
        evidence[side] += listener[said, target]
        evidence[1 - side] += speaker[said, target]
        node = opening.children[node, 0, target, said, target]
        assert node != UNLISTED
    for side, weights in enumerate(softmax(evidence, axis=1)):
        close(opening.means[node, side], scores @ weights, 0.05)
        close(opening.products[node, side], np.einsum("abn,cdn,n->abcd", scores, scores, weights), 0.1)


def test_the_opening_favours_no_word():
    plan = plan_of(cost_weight=15)
    opening = find_opening(plan, plan.structure.params)
    first = opening.speaking[ROOT, 0, 0]
    assert first[0] == first[1] > 0.01
    for response, target in itertools.product(range(2), repeat=2):
        one, other = (
            opening.speaking[opening.children[ROOT, 0, 0, word, response], 0, target] for word in (0, 1)
        )
        close(one, other[[1, 0, 2, 3, 4, 5]], 1e-7)


def test_small_matrices_against_numpy():
    factors = np.random.default_rng(0).normal(size=(5, 8, 8))
    definite = factors @ factors.swapaxes(1, 2) + 0.1 * np.eye(8)
    close(jax.vmap(inverse)(definite), np.linalg.inv(definite), 1e-3)
    indefinite = definite - 3 * np.eye(8)
    assert np.isnan(jax.vmap(inverse)(indefinite)).all()
    raised = indefinite + jax.vmap(shortfall, (0, None))(indefinite, -1.0)
    close(np.linalg.eigvalsh(raised), np.maximum(np.linalg.eigvalsh(indefinite), -1), 1e-4)


def test_an_accelerator_weighs_the_same_lexicons_many_chunks_at_a_time(monkeypatch):
    plan = plan_of()
    bank = StreamedBank(plan.engine.theory, plan.structure.unpooled_sites, MemoryShape(), Pooling.NONE, 64)
    counts = np.zeros((1, 24), np.float32)
    counts[0, [3, 14]] = 1
    memory = CountMemory(counts, None, np.inf)
    # These chunks end part of the way through the second step.
    chunks = Chunks(plan.structure.params, 5, streamed_bank.ACCELERATOR_CHUNKS + 3)
    one_by_one = bank.moments(chunks, memory)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for ours, expected in zip(bank.moments(chunks, memory), one_by_one, strict=True):
        close(ours, expected, 1e-4)
