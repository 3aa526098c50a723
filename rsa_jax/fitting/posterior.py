"""A posterior over the free parameters, by NumPyro's No-U-Turn sampler."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS
from scipy.stats import norm, rankdata

from rsa_jax.errors import InputError
from rsa_jax.fitting.intervals import AT_LIMIT, Estimate
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import FAR, Model
from rsa_jax.fitting.scoring import Linearised
from rsa_jax.game.keys import seed_key
from rsa_jax.model.logspace import dot

CHAINS = 2
PRIOR_SCALE = 10.0
MOST_R_HAT = 1.05
LEAST_ESS = 100
MOST_DIVERGENT = 0.01


def priors_of(model: Model, given: Mapping[str, dist.Distribution]) -> dict[str, dist.Distribution]:
    """Uniform over a bounded range, and else a wide Cauchy, unless a prior is given."""
    for name in given.keys() - set(model.free):
        raise InputError(f"{name} has a prior but is not free")
    priors = {}
    for name, low, high in zip(model.free, model.space.low, model.space.high, strict=True):
        if name in given:
            priors[name] = _checked(name, given[name], low, high)
        elif high < FAR or name in model.ranges:
            priors[name] = dist.Uniform(low, high)
        else:
            priors[name] = dist.TruncatedCauchy(0.0, PRIOR_SCALE, low=low if low > -FAR else None)
    return priors


def _checked(name: str, prior: object, low: float, high: float) -> dist.Distribution:
    if not isinstance(prior, dist.Distribution) or prior.shape() or prior.support.is_discrete:
        raise InputError(f"the prior of {name} must be a continuous NumPyro distribution of one number")
    least, most = (
        getattr(prior.support, "lower_bound", -np.inf),
        getattr(prior.support, "upper_bound", np.inf),
    )
    if (low > -FAR and least < low - 1e-6) or (high < FAR and most > high + 1e-6):
        raise InputError(f"the prior of {name} must lie within {low:.4g} to {high:.4g}")
    return prior


def sample(
    likelihood: Likelihood,
    priors: Mapping[str, dist.Distribution],
    around: list[Estimate],
    draws: int,
    local: Linearised | None,
) -> pd.DataFrame:
    """Chains start apart, near the maximum. A sampled engine is stood in for by its `local` model there."""
    free, rng = likelihood.model.free, np.random.default_rng(likelihood.seed)

    def total(values: jax.Array) -> jax.Array:
        if local is None:
            return likelihood.total(values)
        shifts = dot(local.slopes.mean, jnp.arcsinh(values) - local.point)
        return jax.nn.log_softmax(local.log_chances + shifts)[np.arange(len(shifts)), local.chosen].sum()

    def joint() -> None:
        values = jnp.stack([numpyro.sample(name, priors[name]) for name in free])
        numpyro.factor("the games' likelihood", total(values))

    def starts(estimate: Estimate) -> jax.Array:
        value, low, high = estimate.estimate, estimate.low, estimate.high
        values = value + rng.uniform(-1, 1, CHAINS) * min(value - low, high - value, 1 + abs(value)) / 2
        places = np.asarray(dist.biject_to(priors[estimate.parameter].support).inv(values))
        # At a limit, or outside the prior, a chain starts where NumPyro would start it.
        return jnp.asarray(np.where(np.abs(places) < 1e3, places, rng.uniform(-2, 2, CHAINS)))

    with likelihood.precision():
        first = {each.parameter: starts(each) for each in around}
        options = {"dense_mass": True, "max_tree_depth": 7, "forward_mode_differentiation": True}
        found = run_chains(joint, likelihood.seed, draws, first, **options)
    return draws_table({name: found[name] for name in (*free, "divergent")})


def run_chains(
    model: Callable[[], None],
    seed: int,
    draws: int,
    first: Mapping[str, jax.Array] | None = None,
    **options: Any,
) -> dict[str, np.ndarray]:
    """`draws` from each chain, after half as many of warm-up, and whether each was `divergent`."""
    mcmc = MCMC(
        NUTS(model, **options),
        num_warmup=max(100, draws // 2),
        num_samples=draws,
        num_chains=CHAINS,
        # One compilation for all chains, run in turn.
        chain_method=lambda chain: jax.jit(lambda inputs: jax.lax.map(chain, inputs)),
        progress_bar=False,
    )
    mcmc.run(seed_key(seed), init_params=first, extra_fields=("diverging",))
    return jax.device_get(mcmc.get_samples() | {"divergent": mcmc.get_extra_fields()["diverging"]})


def draws_table(columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    count = len(columns["divergent"])
    chain, draw = np.divmod(np.arange(count), count // CHAINS)
    return pd.DataFrame({"chain": chain + 1, "draw": draw + 1, **columns})


def summarise_draws(draws: pd.DataFrame, around: list[Estimate]) -> tuple[pd.DataFrame, str]:
    """Medians, central 95% intervals and diagnostics; and why they are not to be trusted, if so.

    Whether the data identify a parameter is the likelihood's verdict, which no prior changes.
    """
    rows, problems = [], []
    for estimate in around:
        name, values = estimate.parameter, draws[estimate.parameter].to_numpy()
        # Ranks keep the diagnostics meaningful under heavy tails.
        ranks = norm.ppf((rankdata(values) - 0.375) / (len(values) + 0.25)).reshape(CHAINS, -1)
        with np.errstate(invalid="ignore", divide="ignore"):
            r_hat, ess = float(split_gelman_rubin(ranks)), float(effective_sample_size(ranks))
        middle, low, high = np.quantile(values, [0.5, 0.025, 0.975])
        note = "" if estimate.note == AT_LIMIT else estimate.note
        note += "" if estimate.identified else ", so this interval rests on the prior"
        summary = Estimate(name, middle, low, high, estimate.identified, note)
        rows.append(summary._asdict() | {"r_hat": r_hat, "ess": ess})
        if not (r_hat <= MOST_R_HAT and ess >= LEAST_ESS):
            problems.append(f"{name} has R-hat {r_hat:.2f} and {ess:.0f} effective draws; take more draws")
    if draws["divergent"].mean() > MOST_DIVERGENT:
        problems.append(f"{draws['divergent'].sum()} draws diverged; narrow the ranges or the priors")
    return pd.DataFrame(rows), "".join(problems[:1])
