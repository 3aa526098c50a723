"""The direct algorithm in chunked float32 NumPy, as a careful user would write it."""

import itertools

import numpy as np

F = np.float32
UTTERANCES = [(w,) for w in range(4)] + list(itertools.combinations(range(4), 2))
LENGTHS = np.array([len(u) for u in UTTERANCES], F)
LEANS = np.array([1, 1, -1, -1])


def softmax(values: np.ndarray, axis: int) -> np.ndarray:
    weights = np.exp(values - values.max(axis, keepdims=True))
    weights /= weights.sum(axis, keepdims=True)
    return weights


def choose(chances: np.ndarray, uniforms: np.ndarray, axis: int) -> np.ndarray:
    return (np.delete(chances.cumsum(axis), -1, axis) < np.expand_dims(uniforms, axis)).sum(axis)


def fits(first: np.ndarray) -> np.ndarray:
    """By utterance, object and lexicon, from each word's fit to the first object."""
    words = np.stack([first, 1 - first], axis=1)
    return np.array([words[list(u)].prod(axis=0) for u in UTTERANCES])


def reduction(runs: int, alpha: float = 10, chunk: int = 256) -> np.ndarray:
    """Mean length, then mean accuracy, in each block. Weights stay probabilities, which saves every exp."""
    bins = np.indices((5,) * 4).reshape(4, -1)
    prior = (0.2 + 0.05 * LEANS[:, None] * (bins - 2)).prod(axis=0).astype(F)
    fit = fits(np.array([0.01, 0.25, 0.5, 0.75, 0.99])[bins])
    speaker = softmax(alpha * np.log(fit / fit.sum(1, keepdims=True)) - LENGTHS[:, None, None], 0)
    speaker, listener = (
        np.maximum(each, 1e-12).astype(F) for each in (speaker, speaker / speaker.sum(1, keepdims=True))
    )
    to_target, rng, totals = (
        np.ascontiguousarray(listener[:, 0].T),
        np.random.default_rng(0),
        np.zeros((2, 6)),
    )
    for start in range(0, runs, chunk):
        count = min(chunk, runs - start)
        speaking, listening = np.tile(prior, (2, count, 1))
        for block in range(6):
            uniforms = rng.random((2, count), F)
            said = choose(softmax(alpha * np.log(speaking @ to_target) - LENGTHS, 1), uniforms[0], 1)
            wrong = np.einsum("rl,rl->r", listening, listener[said, 0]) < uniforms[1] * listening.sum(1)
            totals[:, block] += LENGTHS[said].sum(), count - wrong.sum()
            speaking *= listener[said, wrong.astype(int)]
            listening *= speaker[said, wrong.astype(int)]
    return totals / runs


def chai_reduction(settings: dict[str, np.ndarray], runs: int, chunk: int = 32) -> np.ndarray:
    """Mean length and accuracy by setting and block. Runs lie on the last axis."""
    meant = np.indices((2,) * 4).reshape(4, -1)
    log_prior = np.log(0.5 + 0.05 * LEANS[:, None] * (1 - 2 * meant)).sum(axis=0).astype(F)[:, None]
    true = fits(1.0 - meant)
    literal = np.where(true.any(1, keepdims=True), true, 0.5).astype(F)
    rng, cost, everyone = np.random.default_rng(0), LENGTHS[:, None], np.arange(runs)
    uniforms, firsts = rng.random((16, 2, runs), F), rng.integers(2, size=(8, runs))
    curves = np.zeros((len(settings["alpha"]), 2, 8))
    for start in range(0, len(curves), chunk):
        p = {name: values[start : start + chunk, None, None].astype(F) for name, values in settings.items()}
        epsilon, w, alpha = (p[name][..., None] for name in ("epsilon", "cost_weight", "alpha"))
        log_l0 = np.log(epsilon / 2 + (1 - epsilon) * literal)
        log_s1 = np.log(
            epsilon / 10 + (1 - epsilon) * softmax(alpha * (1 - w) * log_l0 - w * cost[..., None], 1)
        )
        log_l0, log_s1 = log_l0.reshape(-1, 20, 16), log_s1.reshape(-1, 20, 16)
        evidence, cells = np.zeros((2, len(log_l0), 16, runs), F), np.arange(20)[:, None]
        for trial in range(16):
            block = trial // 2
            side, target = block % 2, firsts[block] ^ trial % 2
            beliefs = softmax(evidence + log_prior, 2)
            expected = log_l0 @ beliefs[side]
            informativity = np.where(target, expected[:, 1::2], expected[:, ::2])
            utility = p["alpha"] * ((1 - p["cost_weight"]) * informativity - p["cost_weight"] * cost)
            said = choose(softmax(utility, 1), uniforms[trial, 0][None], 1)
            gaps = (log_s1[:, ::2] - log_s1[:, 1::2]) @ beliefs[1 - side]
            gap = p["listener_alpha"][:, 0] * gaps[np.arange(len(said))[:, None], said, everyone]
            response = 0.5 + 0.5 * np.tanh(gap / 2) < uniforms[trial, 1]
            evidence[side] += log_l0.mT @ (cells == (2 * said + response)[:, None]).astype(F)
            evidence[1 - side] += log_s1.mT @ (cells == (2 * said + target)[:, None]).astype(F)
            evidence *= p["discount"]
            curves[start : start + chunk, :, block] += (
                np.stack([LENGTHS[said].mean(1), (response == target).mean(1)], 1) / 2
            )
    return curves
