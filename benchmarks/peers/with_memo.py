"""The RSA recursion in memo, `vmap`ped over lexicons, contexts and settings.

memo makes the tables once, and `with_jax` plays them, which is faster than a memo model of each trial.
"""

import jax
import jax.numpy as jnp
import numpy as np
from memo import memo

from peers.model import Array, Backend, Model, Numbers
from peers.tables import TINY, Logs, imagined_sharpness

# memo reads its domains from the module when it traces, so `recursion` sets them.
Utterance = Place = np.arange(0)


@jax.jit
def at(table: Array, utterance: Array, place: Array) -> Array:
    return table[utterance, place]


@memo
def listener[u: Utterance, o: Place](evidence: ...):
    listener: knows(u)
    listener: chooses(r in Place, wpp=at(evidence, u, r))
    return Pr[listener.r == o]


@memo
def speaker[u: Utterance, o: Place](utility: ...):
    speaker: knows(o)
    speaker: chooses(v in Utterance, wpp=exp(at(utility, v, o)))
    return Pr[speaker.v == u]


def recursion(xp: Backend, model: Model, numbers: Numbers) -> Logs:
    global Utterance, Place
    Utterance, Place = map(np.arange, model.fit.shape[1:3])

    def under(numbers: Numbers, fit: Array) -> Logs:
        epsilon = numbers["epsilon"]
        literal = jnp.log(epsilon / len(Place) + (1 - epsilon) * listener(fit))
        cost = numbers["cost_weight"] * model.lengths[:, None]
        utility = imagined_sharpness(model, numbers) * literal - cost
        # memo works in probabilities, which a sharp speaker would underflow.
        said = epsilon / len(Utterance) + (1 - epsilon) * speaker(utility - utility.max(axis=0)) + TINY
        return literal, jnp.log(said), jnp.log(listener(said))

    every_lexicon = jax.vmap(under, (None, -1), -1)
    return jax.vmap(jax.vmap(every_lexicon, (None, 0)), (0, None))(numbers, jnp.asarray(model.fit))
