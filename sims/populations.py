"""What the scripts on changing populations share: agents who settle on one of two conventions."""

import numpy as np

import rsa_jax
from rsa_jax.measures.games import FinishedGames, ratio

#: The episodes that a population has to itself, before anything changes.
SETTLING = 40

GAME = rsa_jax.load("chai-arbitrariness", agents=32, topology="mixing", episodes=SETTLING, blocks=2)
#: Each kind of agent takes all its partners to speak alike, and its memory fades by `discount`.
AGENTS = {
    "RSA": rsa_jax.load(GAME, pooling="complete"),
    "reinforcement": rsa_jax.load(GAME, agent="reinforcement", learning_rate=10),
}


def share_of_first_convention(games: FinishedGames, counted: np.ndarray | bool = True) -> np.ndarray:
    """By run and episode, the share of the `counted` trials that call o1 w1, or o2 w2."""
    counted = games.played & counted
    follows = games.trials.utterance == games.trials.target
    return ratio(
        (follows & counted).sum(axis=(2, 3, 4)), np.broadcast_to(counted, follows.shape).sum(axis=(2, 3, 4))
    )
