"""The Rational Speech Acts recursion under a known lexicon."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.model.logspace import LOG_ZERO, along, floored, from_best, normalised, safe_log

Table = Float[Array, "utterance object *lexicon"]


def rsa(
    log_fit: Table,
    cost: Float[ArrayLike, " utterance"],
    alpha: ArrayLike,
    object_prior: Float[ArrayLike, " object"] | None = None,
    depth: int = 1,
    epsilon: ArrayLike | None = None,
) -> tuple[Table, Table, Table]:
    """log L0, log Sn and log Ln, for any trailing axes of lexicons.

    `cost` is already weighted. Objects whose prior is 0 are out of the context. `epsilon`
    mixes a uniform choice into L0 and into each speaker.
    """
    log_fit = jnp.asarray(log_fit)
    utterances, objects = log_fit.shape[:2]
    prior = None if object_prior is None else along(object_prior, 1, log_fit)
    literal = listen(log_fit, prior)
    if epsilon is not None:
        literal = guess(literal, 1 / objects if prior is None else (prior > 0) / jnp.sum(prior > 0), epsilon)
    listener = speaker = literal
    for _ in range(depth):
        speaker = speak(listener, along(cost, 0, log_fit), alpha)
        if epsilon is not None:
            speaker = guess(speaker, 1 / utterances, epsilon)
        listener = listen(speaker, prior)
    return literal, speaker, listener


def listen(log_evidence: Table, prior: Array | None) -> Table:
    """L(o|u) ∝ evidence(u, o) · P(o). With no evidence for any object, that is P(o)."""
    if prior is not None:
        log_evidence = from_best(jnp.where(prior > 0, log_evidence, LOG_ZERO), axis=1) + safe_log(prior)
    return normalised(log_evidence, axis=1)


def speak(log_listener: Table, cost: Array, alpha: ArrayLike) -> Table:
    """S(u|o) ∝ exp(alpha · log L(o|u) − cost(u))."""
    return normalised(alpha * from_best(log_listener, axis=0) - cost, axis=0)


def guess(log_choice: Table, uniform: ArrayLike, epsilon: ArrayLike) -> Table:
    return floored(jnp.logaddexp(safe_log(1 - epsilon) + log_choice, safe_log(epsilon * uniform)))
