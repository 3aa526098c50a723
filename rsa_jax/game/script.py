"""A script says who meets whom in a run, and may fix anything about its trials.

A simulation leaves the choices open. A fit, a prediction and the convergence check fix them.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PyTree, Shaped

from rsa_jax import limits

#: An entry that is left to be drawn or chosen.
OPEN = -1
#: The response of a listener who timed out.
NO_RESPONSE = -2
#: In place of an added utterance that the listener did not ask for.
NO_REPAIR = -2
#: An array, NumPy's as a script is made and JAX's within a kernel; or None, the empty pytree.
type Entries = PyTree[Shaped[ArrayLike, "*trial"]]


class ScriptedTrials(NamedTuple):
    """Arrays by episode, pair and trial, whose entries may be `OPEN`. None leaves all of them open."""

    #: False for the gaps that pad a short meeting.
    played: Entries = None
    #: Which of the pair speaks: 0 or 1.
    side: Entries = None
    target: Entries = None
    context: Entries = None
    utterance: Entries = None
    response: Entries = None
    #: With a last axis for the utterances that the speaker may add.
    repairs: Entries = None


class Script(NamedTuple):
    #: An empty seat holds the number of agents.
    pairs: Int[ArrayLike, "episode pair 2"]
    community: Int[ArrayLike, " agent"]
    #: The parameters that differ between agents.
    agent_params: Mapping[str, Float[ArrayLike, " agent"]]
    trials: ScriptedTrials = ScriptedTrials()
    kind: Int[ArrayLike, " agent"] | None = None
    #: How many times the agent in each place has been replaced by now.
    generation: Int[ArrayLike, "episode agent"] | None = None


class TrialRows(NamedTuple):
    """A table of trials in their order of play. Each column holds numbers from 0, or one for all rows."""

    speaker: ArrayLike
    listener: ArrayLike
    run: ArrayLike = 0
    episode: ArrayLike = 0
    block: ArrayLike = 0
    target: ArrayLike = OPEN
    context: ArrayLike = OPEN
    utterance: ArrayLike = OPEN
    response: ArrayLike = OPEN


class ScriptedRuns(NamedTuple):
    """The parts of a script that a table gives, with runs on a first axis."""

    pairs: Int[np.ndarray, "run episode pair 2"]
    trials: ScriptedTrials
    #: Each row's run, episode, pair and trial in those arrays.
    places: tuple[np.ndarray, ...]

    @property
    def has_repeated_meetings(self) -> bool:
        run, episode, pair, _ = self.places
        meetings = np.unique(np.column_stack([run, self.pairs[run, episode, pair], episode]), axis=0)
        return len(np.unique(meetings[:, :-1], axis=0)) < len(meetings)


def script_from_trials(rows: TrialRows, agents: int, least_block_size: int = 1) -> ScriptedRuns:
    """Lay a table out as padded arrays. The lower-numbered agent of a pair sits first.

    The pairs of an episode keep the order in which the table mentions them.
    """
    column = dict(zip(rows._fields, np.broadcast_arrays(*rows), strict=True))
    run, episode, block = column["run"], column["episode"], column["block"]
    seats = np.sort([column["speaker"], column["listener"]], axis=0).T
    first_rows, meeting = _distinct(run, episode, *seats.T)
    in_order = np.argsort(first_rows)
    pair = np.empty_like(first_rows)
    pair[in_order] = _count_within(run[first_rows[in_order]], episode[first_rows[in_order]])
    in_block = _count_within(meeting, block)
    block_size = max(least_block_size, int(in_block.max()) + 1)
    places = run, episode, pair[meeting], block * block_size + in_block
    shape = (*(int(each.max()) + 1 for each in places[:3]), (int(block.max()) + 1) * block_size)
    limits.SCRIPTED_TRIALS.check(math.prod(shape))

    def spread(values: ArrayLike, padding: ArrayLike, dtype: type = np.int32) -> np.ndarray:
        array: np.ndarray = np.full(shape, padding, dtype)
        array[places] = values
        return array

    pairs = np.full((*shape[:3], 2), agents, np.int32)
    pairs[places[:3]] = seats
    trials = ScriptedTrials(
        played=spread(True, False, bool),
        side=spread(column["speaker"] > column["listener"], 0),
        **{
            name: None if (column[name] == OPEN).all() else spread(column[name], OPEN)
            for name in ("target", "context", "utterance", "response")
        },
    )
    return ScriptedRuns(pairs, trials, places)


def _distinct(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct combination, and which combination every row has."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        _, first_rows, codes = np.unique(
            codes * (column.max() + 1) + column, return_index=True, return_inverse=True
        )
    return first_rows, codes


def _count_within(*columns: np.ndarray) -> np.ndarray:
    """How many earlier rows have the same combination."""
    codes = _distinct(*columns)[1]
    order, counts = np.argsort(codes, kind="stable"), np.empty_like(codes)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts
