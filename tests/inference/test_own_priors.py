"""A user's model is computed as faithfully as a built-in one."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import own_code
import pytest
from numpyro import handlers
from scipy import special, stats
from support import close, within_error

import rsa_jax
from rsa_jax.inference import particles
from rsa_jax.inference.distributions import coordinates, log_chances
from rsa_jax.inference.random_bits import log_gammas
from rsa_jax.model.rules import mean_log_utility

HEARD = [{"role": "listener", "utterance": "w1", "target": "o2"}] * 6


def tilt(trials, one, other):
    said = trials["utterance"]
    return (1.0 * (said == one) - (said == other)).groupby(trials["run"]).mean()


@pytest.mark.slow
def test_drawn_populations_favour_no_word():
    # So high an alpha would turn any shared error into a convention.
    keys = {"episodes": 1, "blocks": 1, "agents": 2, "alpha": 256, "cost_weight": 0.9, "effort": 256}
    trials = rsa_jax.simulate(rsa_jax.load("chai-network", prior=own_code.beta_bernoulli, **keys)).trials
    assert (trials["length"] == 1).mean() > 0.2
    assert within_error(tilt(trials, "w1", "w2"), 0) and within_error(tilt(trials, "w3", "w4"), 0)


def leaning(world, params):
    return jnp.where(numpyro.sample("partner", dist.Bernoulli(0.45 + 0.1 * world.leaning)), 0.95, 0.05)


def sharp(view, target, params):
    return 1e5 * mean_log_utility(view, target, params)


@pytest.mark.parametrize(
    "changes",
    [
        {"prior": leaning, "alpha": 262_144, "utility": "mean-log"},
        {"utility": sharp, "alpha": 3},
        {"alpha": 262_144, "utility": "mean-log", "word_costs": [1, 2, 3, 4], "cost_weight": 0},
        {"prior": leaning, "alpha": 262_144, "utility": "mean-log", "depth": 2, "discount": 0.9},
    ],
)
def test_rounding_tilts_no_tie(changes):
    trials = rsa_jax.simulate(rsa_jax.load("reduction", max_length=1, blocks=2, **changes), runs=4000).trials
    first = trials.query("block == 1")
    assert first["utterance"].isin(["w1", "w2"]).mean() > 0.4
    assert within_error(tilt(first, "w1", "w2"), 0) and within_error(tilt(trials, "w3", "w4"), 0)


def test_what_a_prior_rules_out_stays_ruled_out():
    def certain(world, params):
        population = numpyro.sample("population", dist.Beta(2, 2))
        chances = jnp.array([[1.0, 0.0], [0.0, 1.0]]).at[1, 1].set(population)
        return jnp.where(numpyro.sample("partner", dist.Bernoulli(chances).to_event(2)), 0.95, 0.05)

    experiment = rsa_jax.load("arbitrariness", prior=certain, learn_from="target", alpha=200, effort=256)
    history = [row | {"partner": partner} for partner in "ab" for row in HEARD]
    close(rsa_jax.predict(experiment, history).lexicon.to_numpy().ravel()[:3], [0.95, 0.05, 0.05], 1e-7)


@pytest.mark.parametrize(
    ("distribution", "chances"),
    [
        (dist.Bernoulli(1.0), [0, 1]),
        (dist.Bernoulli(0.0).expand([1]).to_event(), [1, 0]),
        (dist.Bernoulli(logits=np.inf, validate_args=False), [0, 1]),
        (dist.Bernoulli(logits=-40.0), [1, np.exp(-40)]),
        (dist.Binomial(2, 1.0), [0, 0, 1]),
        (dist.Binomial(2, logits=-np.inf, validate_args=False), [1, 0, 0]),
        (dist.Binomial(2, 0.3), [0.49, 0.42, 0.09]),
        (dist.Categorical(np.array([0.5, 0, 0.5])), [0.5, 0, 0.5]),
        (dist.Categorical(logits=np.array([0, -np.inf, 0]), validate_args=False), [0.5, 0, 0.5]),
        (dist.ZeroInflatedDistribution(dist.Binomial(2, 1.0), gate=0.25), [0.25, 0, 0.75]),
    ],
)
def test_chances_are_exact_at_their_edges(distribution, chances):
    found = np.asarray(jax.jit(lambda: log_chances(distribution, jnp.arange(len(chances))))(), float)
    np.testing.assert_allclose(np.exp(found), chances, rtol=1e-5)
    assert (found[np.equal(chances, 0)] < -1e29).all()


@pytest.mark.parametrize("concentration", [0.05, 1.0, 30.0])
def test_gamma_draws_have_their_distribution(concentration):
    keys = jax.random.split(jax.random.key(0), 25_000)
    draws = jax.jit(jax.vmap(lambda key: log_gammas(key, jnp.full(4, concentration))))(keys)
    assert stats.kstest(np.ravel(draws), stats.loggamma(concentration).cdf).pvalue > 0.001


def test_densities_of_latents_against_scipy():
    latent = np.array([0.7, -1.2])
    shares, chances = special.softmax([*latent, 0]), special.expit(latent)
    expected = [
        stats.dirichlet([0.3, 2, 4]).logpdf(shares) + np.log(shares).sum(),
        (stats.beta(0.3, 2).logpdf(chances) + np.log(chances * (1 - chances))).sum(),
        stats.loggamma(0.3).logpdf(latent).sum(),
    ]
    sites = (
        dist.Dirichlet(np.array([0.3, 2, 4])),
        dist.Beta(0.3, 2).expand([2]),
        dist.Gamma(0.3, 2).expand([2]),
    )
    for site, density, value in zip(sites, expected, (shares, chances, np.exp(latent) / 2), strict=True):
        own = coordinates(site, ())
        at = jnp.reshape(latent, own.shape)
        close(jax.jit(own.log_density)(at), density, 1e-5)
        close(jax.jit(own.value)(at), value, 1e-6)


@pytest.mark.slow
def test_a_sparse_prior_with_a_fixed_site_against_importance_sampling():
    def sparse(world, params):
        floor = numpyro.sample("population", dist.Delta(0.01))
        return floor + 0.98 * numpyro.sample("partner", dist.Dirichlet(jnp.full(world.shape, 0.05)))

    fits = 0.01 + 0.98 * np.random.default_rng(0).dirichlet([0.05, 0.05], (400_000, 2))
    speaker = fits**3
    expected = np.average(fits, 0, (speaker[:, 0, 1] / speaker[:, :, 1].sum(1)) ** len(HEARD))
    experiment = rsa_jax.load("arbitrariness", prior=sparse, learn_from="target", alpha=3)
    close(rsa_jax.predict(experiment, HEARD).lexicon, expected, 0.012)


@pytest.mark.slow
def test_a_prior_with_narrow_modes_against_importance_sampling():
    def bimodal(world, params):
        modes = dist.MixtureSameFamily(
            dist.Categorical(np.array([0.2, 0.8])), dist.Normal(np.array([-3.0, 3]), 0.3)
        )
        return jax.nn.sigmoid(numpyro.sample("partner", modes.expand(world.shape)))

    rng, shape = np.random.default_rng(0), (200_000, 2, 2)
    fits = special.expit(rng.normal(rng.choice([-3, 3], shape, p=[0.2, 0.8]), 0.3))
    speaker = (fits / fits.sum(2, keepdims=True)) ** 3
    expected = np.average(fits, 0, speaker[:, 0, 1] / speaker[:, :, 1].sum(1))
    experiment = rsa_jax.load("arbitrariness", prior=bimodal, learn_from="target", alpha=3, effort=8192)
    close(rsa_jax.predict(experiment, HEARD[:1]).lexicon, expected, 0.025)


@pytest.mark.slow
def test_a_degenerate_sample_gives_no_numbers(monkeypatch):
    thin = rsa_jax.load("arbitrariness", prior="beta", effort=2, learn_from="target")
    with pytest.raises(rsa_jax.ComputeError, match="degenerated"):
        rsa_jax.predict(thin, HEARD)
    monkeypatch.setattr(particles, "propose", lambda _, __, latents, *more: (latents, jnp.nan))
    stuck = rsa_jax.load(thin, inference="particles", effort=50, blocks=3)
    swept = rsa_jax.sweep(stuck, {"alpha": [10]}, runs=2)
    assert "would not mix" in swept.diagnostics["status"][0] and swept.summary["mean"].isna().all()
    with pytest.raises(rsa_jax.ComputeError, match="NaN"):
        rsa_jax.replay(stuck, rsa_jax.simulate("arbitrariness", runs=1))


TOSSES = itertools.cycle([0, 0, 0, 1])


def fits(world):
    return numpyro.sample("partner", dist.Beta(1, 1).expand(world.shape))


def subsampled(world, params):
    with numpyro.plate("words", 10, subsample_size=2, dim=-2):
        return fits(world)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (lambda world, params: handlers.scale(fits, 2.0)(world), "scaled, masked or subsampled"),
        (lambda world, params: handlers.mask(fits, False)(world), "scaled, masked or subsampled"),
        (subsampled, "subsampled"),
        (lambda world, params: handlers.seed(fits, 0)(world), "a seed of its own"),
        (lambda world, params: fits(world) * jax.random.uniform(numpyro.prng_key()), "prng_key"),
        (lambda world, params: fits(world) * (0.5 + next(TOSSES) / 2), "something else each time"),
        (
            lambda world, _: numpyro.sample("partner", dist.Kumaraswamy(1, 0.05).expand(world.shape)),
            "very edge",
        ),
    ],
)
def test_priors_that_would_be_computed_wrongly_are_refused(prior, cause):
    with pytest.raises(rsa_jax.InputError, match=cause):
        rsa_jax.predict(rsa_jax.load("arbitrariness", prior=prior))


@pytest.mark.parametrize(
    ("prior", "likelihood"), [([0.5, 0.5, 0], [0.6, 0.3, 0.2]), ([0.4, 0.4, 0.2], [0.6, 0.3, 0])]
)
def test_the_updates_gradient_passes_over_an_impossible_lexicon(prior, likelihood):
    prior, likelihood = jnp.log(jnp.array(prior)), jnp.log(jnp.array(likelihood))
    slope = jax.grad(lambda discount: rsa_jax.update(prior, likelihood, prior, discount)[1])
    close([slope(0.9), slope(1.0)], [np.log(0.3)] * 2, 1e-6)


def test_lists_serve_as_arrays():
    speaker = rsa_jax.rsa(np.zeros((2, 2)), [0, np.log(3)], 1.0, [0.5, 0.5])[1]
    close(np.exp(speaker[:, 0]), [0.75, 0.25], 1e-6)


def test_only_the_ratios_of_an_object_prior_matter():
    huge, plain = (rsa_jax.load("arbitrariness", object_prior=[each] * 2, runs=20) for each in (1e308, 1))
    assert rsa_jax.simulate(huge).trials.equals(rsa_jax.simulate(plain).trials)
