"""An engine and a prior that are defined here, outside the package, and added by one line each."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from support import close, curve

import rsa_jax
from rsa_jax import registry
from rsa_jax.inference.engine import Cost, Pooling
from rsa_jax.inference.per_agent_lexicons import PerAgentLexicons, Sample
from rsa_jax.model.priors import Prior


class Evidence(NamedTuple):
    key: jax.Array
    by_partner: jax.Array
    ess: jax.Array


class Weighted(NamedTuple):
    sample: Sample
    log_weights: jax.Array
    slot: jax.Array
    memory: Evidence


@dataclass(frozen=True)
class LikelihoodWeighting(PerAgentLexicons):
    """Draws from the prior for each partner, weighted by the evidence."""

    default_effort = 64
    is_smooth = True

    def serves(self, partner_share):
        return self.pooling is Pooling.NONE and not self.theory.fades

    @property
    def cost(self):
        return Cost(self.effort, work=8, floats=8 * self.theory.world.cells)

    def start(self, params, key):
        return Evidence(key, jnp.zeros((self.memory_shape.partners + 1, self.effort)), jnp.array(jnp.inf))

    def meet(self, precomputed, memory, meeting):
        keys = jax.random.split(jax.random.fold_in(memory.key, meeting.slot), self.effort)
        lexicons = jax.vmap(lambda key: self.sites.run(precomputed.params, {}, key)[0], 0, -1)(keys)
        sample = self.tabulate(precomputed.params, lexicons)
        return Weighted(sample, memory.by_partner[meeting.slot], meeting.slot, memory)

    def observe(self, precomputed, belief, seen):
        evidence = seen.weight * self.log_likelihoods(precomputed.params, belief.sample, seen)
        return belief._replace(log_weights=rsa_jax.update(belief.log_weights, evidence))

    def end_episode(self, precomputed, belief):
        memory = belief.memory
        return memory._replace(by_partner=memory.by_partner.at[belief.slot].set(belief.log_weights))


@dataclass(frozen=True)
class Coins(Prior):
    def __call__(self, world, params):
        chance = 0.5 + params["bias"] * np.where(world.leaning, 1, -1)
        return jnp.where(numpyro.sample("partner", dist.Bernoulli(chance)), 0.9, 0.1)


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(registry.ENGINES, "weighting", LikelihoodWeighting)
    return rsa_jax.load("arbitrariness", inference="weighting", alpha=3, blocks=4)


def test_an_added_engine_plays_predicts_and_replays_as_the_exact_one_does(toy):
    exact = rsa_jax.load(toy, inference="auto")
    result = rsa_jax.simulate(toy, runs=1000)
    checks = result.diagnostics.iloc[0]
    assert (
        checks["engine"] == "weighting" and checks["effort"] >= 64 and 0 < checks["numerical_error"] <= 0.04
    )
    close(curve(result, "accuracy"), curve(rsa_jax.simulate(exact, exact=True), "accuracy"), 0.05)

    history = [{"role": "listener", "utterance": "w1", "response": "o2"}]
    close(rsa_jax.predict(toy, history).speaker, rsa_jax.predict(exact, history).speaker, 0.04)
    games = result.trials.query("run <= 16")
    ours, theirs = (rsa_jax.replay(each, games)["log_p_utterance"] for each in (toy, exact))
    assert (ours - theirs).abs().mean() < 0.1


def test_an_added_engine_serves_only_what_it_declares(toy):
    with pytest.raises(
        rsa_jax.InputError, match="'weighting' cannot serve this model; enumerate, metropolis can"
    ):
        rsa_jax.simulate(rsa_jax.load(toy, discount=0.5))


def test_an_added_prior_is_checked_by_its_entry_and_plays_as_the_same_function_does(monkeypatch):
    entry = registry.PriorEntry(Coins, ("graded",), ("bias",), bias_range=lambda *_: (-0.5, 0.5))
    monkeypatch.setitem(registry.PRIORS, "coins", entry)
    named = rsa_jax.load("arbitrariness", prior="coins", bias=0.3, runs=50)
    as_function = rsa_jax.load(named, prior=lambda world, params: Coins()(world, params))
    pd.testing.assert_frame_equal(rsa_jax.simulate(named).trials, rsa_jax.simulate(as_function).trials)
    for changes, message in [({"bias": 0.6}, "from -0.5 to 0.5"), ({"partner_sd": 2}, "no effect")]:
        with pytest.raises(rsa_jax.InputError, match=message):
            rsa_jax.load(named, **changes)
