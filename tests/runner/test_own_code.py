"""Users' priors, rules and measures."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import own_code
import pandas as pd
import pytest
from support import close, curve, reference

import rsa_jax


@pytest.mark.slow
def test_a_centred_copy_of_the_gaussian_prior_gives_the_reference_belief():
    case = reference("community-beliefs")["cases"][6]
    experiment = rsa_jax.load("community", prior=own_code.centred_gaussian, effort=8192)
    listener = rsa_jax.predict(experiment, case["history"], partner="new").listener
    close(listener, [case["listener_p"][utterance] for utterance in listener.index], 0.04)


@pytest.mark.slow
def test_constrained_sites_agree_with_the_beta_prior():
    history = [{"role": "speaker", "utterance": "w1", "response": response} for response in ("o1", "o2") * 4]
    history.append({"role": "listener", "utterance": "w2", "response": "o2"})
    own = rsa_jax.predict(rsa_jax.load("arbitrariness", prior=own_code.uniform_fits), history)
    built_in = rsa_jax.predict(rsa_jax.load("arbitrariness", prior="beta"), history)
    close(own.listener, built_in.listener, 0.02)
    close(own.lexicon, built_in.lexicon, 0.02)


@pytest.mark.slow
def test_a_discrete_hierarchy_agrees_with_the_exact_one():
    history = [{"partner": who, "role": "listener", "utterance": "w1", "target": "o2"} for who in "ab"]
    own = rsa_jax.load("chai-network", prior=own_code.beta_bernoulli, effort=20_000)
    close(
        rsa_jax.predict(own, history, "c").lexicon,
        rsa_jax.predict("chai-network", history, "c").lexicon,
        0.02,
    )


def test_own_rules_that_copy_the_built_in_ones_give_the_same_trials():
    def meanings(lexicon, world, params):
        return world.contains @ jnp.log(lexicon)

    def utility(view, target, params):
        return params["sharpness"] * jnp.log(view.expect(lambda t: t.listener)[:, target]) - view.cost

    def listener(view, utterance, params):
        return jnp.log(view.expect(lambda t: t.listener[utterance]))

    def likelihood(tables, seen, params):
        return jnp.where(seen.spoke, tables.log_listener, tables.log_speaker)[seen.utterance, seen.response]

    def single(games):
        return games.length == 1

    pieces = {"meanings": meanings, "utility": utility, "listener": listener, "likelihood": likelihood}
    experiment = rsa_jax.load("reduction", **pieces, measures=[single], parameters={"sharpness": 10})
    own, built_in = rsa_jax.simulate(experiment, runs=100), rsa_jax.simulate("reduction", runs=100)
    pd.testing.assert_frame_equal(own.trials, built_in.trials)
    close(curve(own, "single"), 2 - curve(built_in, "length"), 1e-12)


def site(name, shape):
    return numpyro.sample(name, dist.Normal().expand(shape))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prior": lambda world, params: site("partner", (3,))}, r"shape \(3,\)"),
        ({"prior": lambda world, params: site("noise", world.shape)}, "must start with who shares it"),
        ({"prior": lambda world, params: jnp.zeros(world.shape)}, "no numpyro.sample site"),
        ({"prior": lambda world, params: jnp.log(site("partner", world.shape))}, "prior function gives NaN"),
        ({"prior": lambda world, params: params["missing"]}, "prior function failed: KeyError"),
        ({"prior": own_code.centred_gaussian, "inference": "bank"}, "particles, svi, nuts can"),
        ({"utility": lambda view, target, params: view.cost[:2]}, "utility function returns shape"),
        ({"prior": "nowhere:prior"}, "cannot load 'nowhere:prior'"),
    ],
)
def test_bad_code_is_refused_before_simulating(changes, message):
    with pytest.raises(rsa_jax.InputError, match=message):
        rsa_jax.simulate(rsa_jax.load("community", **changes))


@pytest.mark.parametrize(("inference", "effort"), [("particles", 2048), ("svi", 300)])
@pytest.mark.slow
def test_sampling_engines_play_whole_runs_as_the_bank_does(inference, effort):
    experiment = rsa_jax.load("reduction", prior="beta", alpha=3, blocks=3, record=["probabilities"])
    bank = rsa_jax.simulate(experiment, runs=6).trials
    other = rsa_jax.simulate(rsa_jax.load(experiment, inference=inference, effort=effort), runs=6).trials
    same = (
        ((bank["utterance"] == other["utterance"]) & (bank["response"] == other["response"]))
        .groupby(bank["run"])
        .cummin()
    )
    assert same.mean() > 0.5
    close(other.loc[same, "p_response"], bank.loc[same, "p_response"], 0.06)
