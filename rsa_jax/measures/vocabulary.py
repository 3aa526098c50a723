"""How many different things a pair says."""

import numpy as np
from jaxtyping import Float

from rsa_jax.measures.games import FinishedGames, ratio


def vocabulary(games: FinishedGames) -> Float[np.ndarray, "run episode block"]:
    """The number of distinct utterances that a pair uses in a block, averaged over pairs."""
    said = games.played & (games.trials.utterance >= 0)
    runs, episodes, _, blocks, _ = said.shape
    run, episode, _, block, _ = np.nonzero(said)
    cell = np.ravel_multi_index((run, episode, block), (runs, episodes, blocks))
    # A player has one partner in an episode, so the lower number of the two names the pair.
    pair = 1 + np.minimum(games.speaker, games.listener)[said].astype(np.int64)
    pairs, utterances = int(pair.max(initial=0)) + 1, games.contains.shape[0]
    meetings = cell * pairs + pair
    uses = np.sort(meetings * utterances + games.trials.utterance[said])
    meetings = uses // utterances
    counts = (
        np.bincount(meetings // pairs, np.diff(each, prepend=-1) > 0, runs * episodes * blocks)
        for each in (uses, meetings)
    )
    return ratio(*counts).reshape(runs, episodes, blocks)
