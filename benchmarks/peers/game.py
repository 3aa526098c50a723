"""The trials of a chunk of runs, for NumPy or JAX. Arrays are [setting, option, run]."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from peers.beliefs import Belief
from peers.model import Array, Backend, F, Model, Numbers
from peers.tables import TINY, imagined_sharpness

#: Trials between rescalings of the weights, for which float32 has room.
RESCALE_EVERY = 6
#: `jax.lax.scan`, or a loop that does the same.
Scan = Callable[[Callable[[Any, Any], tuple[Any, Array]], Any, Any], tuple[Any, Array]]


def dice_shape(model: Model, runs: int) -> tuple[int, ...]:
    """Episode, pair, block, trial, use and run. All settings share these uniform numbers."""
    uses = 2 + (model.targets in ("random", "shuffled")) + (len(model.displays) > 1)
    return len(model.pairings), model.agents // 2, model.blocks, model.block_size, uses, runs


def draw_scenes(xp: Backend, model: Model, dice: Array) -> Array:
    """[trial, run], for one block."""
    if model.targets == "shuffled":
        targets = (dice[:, None, 2] > dice[None, :, 2]).sum(axis=1, dtype="i4")
    elif model.targets == "random":
        targets = (dice[:, 2] * model.objects).astype("i4")
    else:
        targets = xp.broadcast_to(xp.arange(len(dice), dtype="i4")[:, None], dice[:, 0].shape)
    showing = int((model.displays == 0).sum())
    return targets * showing + (dice[:, -1] * showing).astype("i4")


def draw_choice(xp: Backend, logits: Array, uniform: Array) -> Array:
    """One option from each softmax, by inversion: cumsum and Gumbel noise are both slower."""
    options = logits.shape[1]
    triangle = xp.broadcast_to(np.tri(options, dtype=F), (len(logits), options, options))
    if xp is np:
        logits -= logits.max(axis=1, keepdims=True)
        # Below this floor exp leaves its vector path.
        sums = triangle @ np.exp(np.maximum(logits, -80, out=logits), out=logits)
        return (sums < uniform * sums[:, -1:]).view("i1").sum(axis=1, dtype="i1").astype("i4")
    # XLA reduces a short axis fastest when it is written out.
    sums = triangle @ xp.exp(logits - reduce(xp.maximum, xp.split(logits, options, axis=1)))
    return sum((sums[:, option] < uniform * sums[:, -1]).astype("i4") for option in range(options - 1))


def speak(xp: Backend, model: Model, numbers: Numbers, sums: Array, total: Array, uniform: Array) -> Array:
    alpha = imagined_sharpness(model, numbers)
    cost = numbers["cost_weight"] * (numbers["alpha"] if model.weights == "tradeoff" else 1)
    logits = alpha * xp.log(sums + TINY) if model.utility == "log-mean" else sums * (alpha / total)
    logits -= cost * model.lengths[:, None]
    return draw_choice(xp, logits, uniform)


def listen(xp: Backend, model: Model, numbers: Numbers, sums: Array, total: Array, uniform: Array) -> Array:
    """A place in the context. `sums` leaves out the last one."""
    means = sums / total
    if model.listener == "softmax":
        means *= numbers["listener_alpha"]
        if means.shape[1] > 1:
            return draw_choice(xp, xp.concatenate([means, xp.zeros_like(total)], axis=1), uniform)
        means = 0.5 + 0.5 * xp.tanh(0.5 * means)
    if means.shape[1] == 1:
        return (means[:, 0] < uniform).astype("i4")
    return (means.cumsum(axis=1) < uniform).sum(axis=1, dtype="i4")


def play_block(
    xp: Backend, model: Model, numbers: Numbers, belief: Belief, counted: Array, pair: Any, inputs: Any
) -> tuple[Any, Array]:
    """The pair's next states, speaker first, and the block's total length and accuracy by setting."""
    (speaker, listener), (block, dice), totals = pair, inputs, 0
    utterances, places = len(model.utterances), model.displays.shape[1]
    for trial, scene in enumerate(draw_scenes(xp, model, dice)):
        context, target = xp.take(model.scenes, scene, axis=1, mode="clip")
        sums, speaker_total = belief.expect(speaker, True, scene[None])
        said = speak(xp, model, numbers, sums, speaker_total, dice[trial, 0])
        heard = context * utterances + said
        sums, listener_total = belief.expect(listener, False, heard)
        response = listen(xp, model, numbers, sums, listener_total, dice[trial, 1])
        outcome = xp.take(model.lengths, said, mode="clip"), (response == target).astype(F)
        totals += xp.stack([each @ counted for each in outcome], axis=1)
        if xp is np:  # These savings cost a compiled loop more than they gain.
            played = block * model.block_size + trial + 1
            if played == model.blocks * model.block_size and model.agents == 2:
                break
            if played % RESCALE_EVERY:
                speaker_total = listener_total = None
        meant = target if model.learn_from == "target" else response
        speaker = belief.learn(speaker, True, heard * places + response, speaker_total)
        listener = belief.learn(listener, False, heard * places + meant, listener_total)
    pair = (listener, speaker) if model.swap_roles == "block" else (speaker, listener)
    return pair, totals / model.block_size


def play(
    xp: Backend, scan: Scan, model: Model, numbers: Numbers, belief: Belief, dice: Array, counted: Array
) -> Array:
    """Length and accuracy as [setting, measure, block of the run], summed over the `counted` runs."""
    step = partial(play_block, xp, model, numbers, belief, counted)
    states, episodes = [None] * model.agents, []
    for pairs, episode_dice in zip(model.pairings, dice, strict=True):
        totals = 0
        for pair, own_dice in zip(pairs, episode_dice, strict=True):
            met = tuple(belief.meet(states[agent], len(counted)) for agent in pair)
            met, blocks = scan(step, met, (xp.arange(model.blocks), own_dice))
            swapped = model.swap_roles == "block" and model.blocks % 2
            states[pair[0]], states[pair[1]] = met[::-1] if swapped else met
            totals += blocks / len(pairs)
        episodes.append(totals)
    return xp.moveaxis(xp.concatenate(episodes), 0, -1)
