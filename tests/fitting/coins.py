"""A speaker who tosses a coin, for whom every estimate has a closed form."""

from typing import NamedTuple

import jax.numpy as jnp
import pandas as pd
from scipy import optimize, stats

import rsa_jax

TOSSES = 8


class Coin(NamedTuple):
    """Says w1 with a fixed chance, and guesses as a listener."""

    world: object
    params: dict

    def start(self, key):
        return jnp.zeros(())

    def speak(self, state, target, context):
        chance = self.params["heads"] * self.params["share"]
        return jnp.log(jnp.stack([chance, 1 - chance]))

    def listen(self, state, utterance, context):
        return jnp.zeros(2)

    def observe(self, state, seen):
        return state


COIN = rsa_jax.load("arbitrariness", agent=Coin, parameters={"heads": 0.5, "share": 1.0, "idle": 0.0})
UNIT = {"heads": (0, 1)}


def tosses(*heads):
    """A game for each count of w1."""
    rows = [
        (game, "w1" if toss < count else "w2") for game, count in enumerate(heads) for toss in range(TOSSES)
    ]
    return pd.DataFrame(rows, columns=["run", "utterance"]).assign(target="o1", response="o1")


def likelihood_ratio_interval(heads, total, widening=1.0):
    def excess(chance):
        fall = stats.binom.logpmf(heads, total, heads / total) - stats.binom.logpmf(heads, total, chance)
        return 2 * fall - widening * stats.chi2.ppf(0.95, 1)

    low = optimize.brentq(excess, 1e-9, heads / total) if heads else 0
    return low, optimize.brentq(excess, heads / total, 1 - 1e-9)
