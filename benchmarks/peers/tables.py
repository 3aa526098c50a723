"""The RSA recursion for every lexicon, laid out so that a trial only looks rows up."""

from collections.abc import Callable
from typing import NamedTuple

from peers.model import Array, Backend, Model, Numbers

#: log L0, log S1 and log L1, each [setting, context, utterance, place, lexicon].
Logs = tuple[Array, Array, Array]
Recursion = Callable[[Backend, Model, Numbers], Logs]
TINY = 1e-37


class Tables(NamedTuple):
    #: [setting, scene, utterance, lexicon]: what a speaker averages.
    speaking: Array
    #: [setting, context and utterance, place, lexicon]: what a listener averages. The last place
    #: follows from the others, and is left out.
    hearing: Array
    #: A speaker's and a listener's log likelihood: [setting, context and utterance and place, lexicon].
    evidence: tuple[Array, Array]


def log_softmax(xp: Backend, values: Array, axis: int) -> Array:
    values = values - values.max(axis, keepdims=True)
    return values - xp.log(xp.exp(values).sum(axis, keepdims=True))


def imagined_sharpness(model: Model, numbers: Numbers) -> Array:
    return numbers["alpha"] * (1 - numbers["cost_weight"] if model.weights == "tradeoff" else 1)


def recursion(xp: Backend, model: Model, numbers: Numbers) -> Logs:
    """For a discrete prior."""
    numbers = {name: values[..., None, None] for name, values in numbers.items()}
    epsilon, (_, utterances, places, _) = numbers["epsilon"], model.fit.shape
    literal = xp.log(epsilon / places + (1 - epsilon) * (model.fit / model.fit.sum(2, keepdims=True)))
    cost = numbers["cost_weight"] * model.lengths[:, None, None]
    speaker = xp.exp(log_softmax(xp, imagined_sharpness(model, numbers) * literal - cost, 2))
    speaker = epsilon / utterances + (1 - epsilon) * speaker + TINY
    return literal, xp.log(speaker), xp.log(speaker / speaker.sum(3, keepdims=True))


def lay_out(xp: Backend, model: Model, logs: Logs) -> Tables:
    literal, speaker, listener = logs
    settings, _, _, places, lexicons = speaker.shape
    imagined = literal if model.imagined_listener == "literal" else listener
    speaking = xp.stack([imagined[:, context, :, place] for context, place in model.scenes.T], axis=1)
    if model.listener == "softmax":
        hearing = speaker[:, :, :, :-1] - speaker[:, :, :, -1:]
    else:
        hearing = xp.exp(listener[:, :, :, :-1])
    return Tables(
        xp.exp(speaking) if model.utility == "log-mean" else speaking,
        hearing.reshape(settings, -1, places - 1, lexicons),
        (imagined.reshape(settings, -1, lexicons), speaker.reshape(settings, -1, lexicons)),
    )
