"""From a lexicon to the log fit of every utterance to every object."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.experiment.world import World
from rsa_jax.model.logspace import floored, safe_log

Params = Mapping[str, Any]
Lexicon = Float[Array, "word object"]
LogFit = Float[Array, "utterance object"]
Meaning = Callable[[Lexicon, World, Params], LogFit]


def product_of_fits(lexicon: Lexicon, world: World, params: Params) -> LogFit:
    """Graded or true-or-false meanings are fits; a conjunction multiplies them."""
    return floored(conjoin(safe_log(lexicon), world, jnp.add))


def sum_of_meanings(lexicon: Lexicon, world: World, params: Params) -> LogFit:
    """Real meanings are log fits; a conjunction multiplies the fits."""
    return conjoin(lexicon, world, jnp.add)


def logit_of_product(lexicon: Lexicon, world: World, params: Params) -> LogFit:
    """Real meanings are log fits; a conjunction's is logit(σ(a) · σ(b))."""
    return conjoin(lexicon, world, _logit_of_both)


def _logit_of_both(a: Array, b: Array) -> Array:
    # 1 / (σ(a) σ(b)) − 1 = e^−a + e^−b + e^−(a+b), which neither overflows nor cancels.
    least = jax.lax.stop_gradient(jnp.minimum(jnp.minimum(a, b), a + b))
    return least - jnp.log(jnp.exp(least - a) + jnp.exp(least - b) + jnp.exp(least - a - b))


def conjoin(meanings: Lexicon, world: World, both: Callable[[Array, Array], Array]) -> LogFit:
    """Extend the words' meanings to all utterances, folding `both` over each conjunction's words."""
    rows = [meanings]
    for _, same_length in groupby(world.conjunctions, len):
        first, *others = np.array(list(same_length)).T
        conjoined = meanings[first]
        for words in others:
            conjoined = both(conjoined, meanings[words])
        rows.append(conjoined)
    return jnp.concatenate(rows)


#: These take trailing axes of lexicons as they are. `vmap` would move them first, which is far slower.
BATCHED = (product_of_fits, sum_of_meanings, logit_of_product)
