"""The sampling engines and their parts, against brute force and against JAX's own."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import particle_filter
import pytest
import slow_sampler
from scipy.special import softmax
from support import close

import rsa_jax
from rsa_jax.game import state_table
from rsa_jax.game.agents import Reasoner
from rsa_jax.game.keys import RandomKeys
from rsa_jax.game.loop import Game, Loop, rows_of
from rsa_jax.game.schedule import Schedule
from rsa_jax.game.script import Script, TrialRows, script_from_trials
from rsa_jax.inference.batching import in_chunks, where_needed
from rsa_jax.inference.engine import Meeting
from rsa_jax.inference.noise import mirrored_scores, sobol_scores
from rsa_jax.inference.resampling import systematic
from rsa_jax.model.logspace import normalised
from rsa_jax.model.meanings import logit_of_product
from rsa_jax.runner.job import Job
from rsa_jax.runner.shards import Driver


def engine_of(name="community", **changes):
    return Job(rsa_jax.load(name, **changes)).plans[0].engine_name


def test_gaussian_messages_serve_only_partners_who_differ_enough():
    again = {"topology": "mixing", "episodes": 5}
    assert engine_of() == engine_of(partner_sd=0) == engine_of(**again) == "bank"
    assert engine_of(population_sd=2) == engine_of(partner_sd=1e-6) == "lineage"
    assert engine_of(population_sd=2, **again) == "lineage"
    assert engine_of(population_sd=2, inference="bank", **again) == "bank"


@pytest.mark.parametrize("discount", [1, 0.7])
def test_lineages_against_importance_sampling_of_the_whole_hierarchy(discount):
    keys = {"alpha": 2, "cost_weight": 1, "community_sd": 1.5, "partner_sd": 0.5, "discount": discount}
    communities, heard = [0, 1, 0], np.array([[0, 4], [2, 2], [1, 1]])
    plan = Job(rsa_jax.load("community", inference="lineage", effort=2**16, **keys)).plans[0]
    shape = dataclasses.replace(plan.structure.memory_shape, trials=2, communities=(0.5, 0.5))
    agent = Reasoner(dataclasses.replace(plan.engine, memory_shape=shape))
    partners = np.repeat([1, 2, 3], 2)
    rows = TrialRows(
        partners, 0, episode=partners - 1, target=0, context=0, utterance=heard.ravel(), response=0
    )
    pairs, trials = jax.tree.map(lambda of_runs: of_runs[0], script_from_trials(rows, 4)[:2])
    script = Script(pairs, np.array([0, *communities]), {}, trials)
    game = Game(agent, Schedule.of_known_trials(plan.structure.world, 2, 0), shape, one_observer=True)

    @jax.jit
    def strangers(params, key):
        precomputed = agent.precompute(params, key)
        loop = Loop(game, params, script, RandomKeys(key, 0), precomputed)
        state = rows_of(loop.play(loop.start())[0], 0)
        return jax.vmap(
            lambda own: agent.mean_lexicon(precomputed, agent.meet(precomputed, state, Meeting(3, 3, own)))
        )(jnp.arange(2))

    rng, shape = np.random.default_rng(0), (4, 2, 1_000_000)
    groups = 0.1 * particle_filter.LEANS + rng.normal(size=shape) + 1.5 * rng.normal(size=(2, *shape))
    evidence = 0
    for community, utterances in zip(communities, heard, strict=True):
        speaker = np.array(particle_filter.tables(groups[community] + 0.5 * rng.normal(size=shape), keys)[0])
        for utterance in utterances:
            evidence = discount * (evidence + speaker[utterance, 0])
    expected = groups @ softmax(evidence)
    assert np.abs(expected[0] - expected[1]).max() > 0.5
    ours = [strangers(plan.structure.params, jax.random.key(seed)) for seed in range(24)]
    close(np.mean(ours, axis=0), expected, 0.05)


@pytest.mark.parametrize(("discount", "third"), [(1, "c1"), (0.8, "unknown")])
@pytest.mark.slow
def test_lineages_that_meet_again_against_importance_sampling_of_the_whole_hierarchy(discount, third):
    keys = {"alpha": 2, "cost_weight": 1, "community_sd": 1.5, "partner_sd": 0.5, "discount": discount}
    communities = {"a": "c1", "b": "c2", "c": third}
    heard = [("a", 0), ("a", 0), ("b", 2), ("c", 1), ("c", 2), ("a", 2), ("b", 2), ("c", 3), ("a", 1)]
    history = [
        {
            "partner": who,
            "community": communities[who],
            "role": "listener",
            "utterance": f"w{word + 1}",
            "target": "o1",
        }
        for who, word in heard
    ]
    rng, shape = np.random.default_rng(0), (4, 2, 2_000_000)
    groups = 0.1 * particle_filter.LEANS + rng.normal(size=shape) + 1.5 * rng.normal(size=(2, *shape))
    in_second = {"a": False, "b": True, "c": (third == "unknown") & (rng.random(shape[-1]) < 0.5)}
    lexicons = {
        who: np.where(second, groups[1], groups[0]) + 0.5 * rng.normal(size=shape)
        for who, second in in_second.items()
    }
    speakers = {who: np.array(particle_filter.tables(each, keys)[0][:4, 0]) for who, each in lexicons.items()}
    evidence = 0
    for who, word in heard:
        evidence = discount * (evidence + speakers[who][word])
    weights = softmax(evidence)

    experiment = rsa_jax.load("community", communities=2, inference="lineage", effort=2**17, **keys)
    for who, expected in [*lexicons.items(), ("new", groups[0])]:
        close(rsa_jax.predict(experiment, history, who).lexicon, expected @ weights, 0.1)
    if third == "unknown":
        close(rsa_jax.predict(experiment, history, "c").membership["c2"], in_second["c"] @ weights, 0.02)


@pytest.mark.slow
def test_particles_on_a_larger_lexicon_against_nuts():
    rows = [
        ("a", "listener", "o1", "w3 w4", "o2"),
        ("a", "speaker", "o2", "w1", "o2"),
        ("a", "speaker", "o3", "w5 w6", "o4"),
        ("b", "listener", "o1", "w3", "o1"),
        ("b", "listener", "o4", "w6", "o3"),
    ]
    history = pd.DataFrame(rows, columns=["partner", "role", "target", "utterance", "response"])
    experiment = rsa_jax.load("community-tangrams", effort=1024)
    ours = rsa_jax.predict(experiment, history).listener
    close(ours, slow_sampler.listener(experiment.numbers(), history, ours, chains=3).mean(axis=0), 0.05)


def test_weighted_bank_scores_and_mirrored_ones_are_standard_normal():
    sites = Job(rsa_jax.load("community")).structures[0].sites
    scores, log_weights = jax.jit(sobol_scores, static_argnums=(1, 2))(jax.random.key(1), sites, 2**15)
    mirrored = jax.jit(mirrored_scores, static_argnums=(1, 2))(jax.random.key(1), 8, 2**18)
    for values, weights in ((np.array(scores), softmax(log_weights)), (np.array(mirrored), None)):
        close(np.average(values, 1, weights), np.zeros(8), 0.01)
        close(np.cov(values, aweights=weights), np.eye(8), 0.02)
        close(np.average(values**4, 1, weights), np.full(8, 3), 0.1)


@pytest.mark.parametrize("uniform", [1e-7, 0.5, 1 - 1e-7])
def test_resampling_draws_each_sample_as_often_as_its_weight_says(uniform):
    weights = np.random.default_rng(0).lognormal(0, 3, 50_000) * (np.arange(50_000) % 5 < 2)
    drawn = np.bincount(
        jax.jit(systematic, static_argnums=3)(weights, 4096, uniform, 5000)[:4096], minlength=len(weights)
    )
    assert not drawn[weights == 0].any() and np.abs(drawn - 4096 * weights / weights.sum()).max() < 1.1


def test_batched_loops_give_what_plain_ones_do():
    values, needed = np.arange(30.0).reshape(2, 3, 5), np.array([[1, 0, 1], [0, 0, 1]], bool)

    def doubled(needed, value):
        return where_needed(jnp.multiply, needed, value, 2.0)

    close(jax.vmap(jax.vmap(doubled))(needed, values), values * (1 + needed[..., None]), 0)
    close(in_chunks(lambda some: some.sum(axis=0), 2, jnp.asarray(values)), values.sum(axis=0), 0)


def test_the_stable_forms_have_the_gradients_of_the_plain_ones():
    world = Job(rsa_jax.load("community")).structures[0].world
    lexicon = np.random.default_rng(0).normal(0, 2, world.shape)

    def ours(lexicon):
        return normalised(logit_of_product(lexicon, world, {}), 0)

    def plain(lexicon):
        both = jax.scipy.special.logit(jax.nn.sigmoid(lexicon[::2]) * jax.nn.sigmoid(lexicon[1::2]))
        return jax.nn.log_softmax(jnp.concatenate([lexicon, both]), axis=0)

    close(jax.jit(jax.jacrev(ours))(lexicon), jax.jit(jax.jacrev(plain))(lexicon), 1e-5)


@pytest.mark.parametrize(
    ("name", "changes", "pays"),
    [
        ("reduction", {"discount": 0.8}, True),
        ("chai-reduction", {"discount": 1, "blocks": 2, "words": 8, "max_length": 1}, True),
        ("reduction", {"discount": 0.8, "alpha": 0.5}, False),
    ],
)
def test_the_table_of_states_plays_the_games_that_the_scan_does(name, changes, pays, monkeypatch):
    shared = rsa_jax.load(name, runs=80_000, **changes)
    apart = rsa_jax.load(shared, runs=2000, record=["probabilities"])
    tables, sample = [], state_table.sample_dyads
    monkeypatch.setattr(
        state_table, "sample_dyads", lambda *given: tables.append(sample(*given)) or tables[-1]
    )
    assert [next(Job(each).pages(False)).shards[0].driver for each in (shared, apart)] == [
        Driver.STATE_TABLE,
        Driver.LOOP,
    ]
    by_table, by_scan = (rsa_jax.simulate(each).trials.query("run <= 2000") for each in (shared, apart))
    same = (by_table[["utterance", "response"]] == by_scan[["utterance", "response"]]).all(axis=1)
    assert same.groupby(by_scan["run"]).all().mean() >= 0.999
    assert [each is not None for each in tables] == [pays]
