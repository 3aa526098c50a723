"""Plain weights against float64 log weights, where a float32 would lose the lexicon that wins in the end."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax
from support import close

from rsa_jax.inference.plain_weights import PlainWeights


def test_a_lexicon_that_has_lost_all_its_weight_can_come_back():
    likelihood = np.array([[0, -30, -0.5], [-70, 0, -69], [-0.1, -0.2, 0]], np.float32)
    # The second lexicon falls to exp(-600), and then gains it all back. The code −1 is no observation.
    codes = np.array([0] * 20 + [2, -1, 2] + [1] * 9 + [-1, 0, 2] + [0] * 3)

    def step(plain, code):
        plain = plain.after(code, jnp.exp(likelihood), jnp.asarray(likelihood))
        return plain, plain.weights / plain.total

    _, found = jax.lax.scan(step, PlainWeights.of(jnp.zeros(3)), codes)
    expected = softmax(
        np.cumsum(np.where(codes[:, None] < 0, 0, likelihood[codes].astype(float)), axis=0), axis=1
    )
    assert expected[25, 1] < 1e-100 and expected[31, 1] > 0.99 and expected[-1, 1] < 1e-30
    close(found, expected, 1e-4)
