"""Functions as a user would write them."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from rsa_jax.model.rules import log_mean_utility


def fragile(view, target, params):
    return log_mean_utility(view, target, params) + jnp.sqrt(params["floor"])


def centred_gaussian(world, params):
    mean = params["bias"] * jnp.where(world.leaning, 1, -1)
    population = numpyro.sample("population", dist.Normal(mean, 1))
    return numpyro.sample("partner", dist.Normal(numpyro.sample("community", dist.Normal(population, 1)), 1))


def uniform_fits(world, params):
    return numpyro.sample("partner", dist.Dirichlet(jnp.ones(world.shape)))


def beta_bernoulli(world, params):
    mean = numpyro.sample("population_mean", dist.Beta(3, 2).expand([len(world.words)]))
    chance = numpyro.sample("population", dist.Beta(mean, 1 - mean))
    return jnp.where(
        numpyro.sample("partner", dist.Bernoulli(chance))[:, None], world.leaning, ~world.leaning
    )
