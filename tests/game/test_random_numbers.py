"""Our own random numbers are uniform, and unrelated across seeds, runs and places."""

import jax
import numpy as np
import pytest
from scipy import stats

import rsa_jax
from rsa_jax.experiment.host_random import Streams
from rsa_jax.game.keys import RandomKeys, Use, seed_key
from rsa_jax.runner.structure import Structure

SEEDS, RUNS = (0, 1, 2**32, 2**32 + 1), np.arange(50_000)
PLACES = [(Use.CHOICE, 0, 0), (Use.CHOICE, 0, 1), (Use.CHOICE, 1, 0), (Use.SCENE, 0, 0)]


def in_kernels(seed, place):
    return jax.vmap(lambda run: RandomKeys(seed_key(seed), run).uniforms(*place))(RUNS)


def on_the_host(seed, place):
    return Streams.of_seed(seed).at(place[0], RUNS, *place[1:]).uniforms(2)


@pytest.mark.parametrize("draw", [in_kernels, on_the_host])
def test_uniform_and_unrelated(draw):
    columns = np.hstack([draw(seed, place) for seed in SEEDS for place in PLACES])
    assert min(stats.kstest(column, "uniform").pvalue for column in columns.T) > 1e-4
    with_next_run = np.hstack([columns[:-1], columns[1:]])
    # The low bits too must be unrelated, since a rare choice turns on them.
    for values in (with_next_run, with_next_run * 1024 % 1):
        correlations = np.corrcoef(values.T) - np.eye(values.shape[1])
        assert np.abs(correlations).max() < 4.7 / len(RUNS) ** 0.5


def test_normal_draws():
    assert stats.kstest(Streams.of_seed(3).at(RUNS).normals(2).ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("topology", ["mixing", "small-world", "communities"])
def test_a_runs_script_is_the_same_among_any_others_and_in_a_longer_game(topology):
    keys = {"agents": 40, "communities": 2, "topology": topology, "turnover": 0.2}
    short, long = (Structure(rsa_jax.load("chai-reduction", episodes=each, **keys)) for each in (3, 900))
    many, alone = short.script(np.arange(2000)), long.script(np.array(1777))
    np.testing.assert_array_equal(many.pairs[1777], alone.pairs[:3])
    np.testing.assert_array_equal(many.generation[1777], alone.generation[:3])
    assert not np.array_equal(many.pairs[1776], many.pairs[1777])
