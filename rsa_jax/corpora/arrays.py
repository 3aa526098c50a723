"""From a table of trials to the arrays that measures are made from."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rsa_jax import limits
from rsa_jax.corpora.numbering import Numbered
from rsa_jax.corpora.utterances import TIME
from rsa_jax.measures.games import MISSING, ByTrial, Descriptions, FinishedGames, TrialArrays

#: About this many trials, padding included, are measured at once.
BATCH = 2**21


def batches(table: Numbered) -> Iterator[tuple[FinishedGames, ByTrial]]:
    """Games with a pair axis of length 1, and each trial's position in the table (`MISSING` for padding).

    Runs of similar size go together, so that a large one does not pad all the others. All batches have
    the same episodes, blocks and audiences, so their sums merge.
    """
    game, blocks = table.game, len(table.episodes) * len(table.blocks)
    widest = game.groupby(["run", *TIME]).size().groupby("run").max()
    limits.PADDED_TRIALS.check(int(widest.sum()) * blocks)
    latest_utterances = (game.groupby("run")[["speaker", "target"]].max() + 1).prod(axis="columns")
    cells = np.maximum(widest * blocks, latest_utterances).reindex(range(len(table.runs)), fill_value=1)
    size = 2 ** np.ceil(np.log2(cells))
    # With several listeners a trial may be partly right; otherwise `correct` is boolean, as for agents.
    kind_of_correct = bool if game["correct"].dropna().astype(float).isin([0, 1]).all() else float
    for _, runs in size.groupby([size, size.groupby(size).cumcount() * size // BATCH]):
        yield _batch(table, runs.index, kind_of_correct)


def _batch(table: Numbered, runs: pd.Index, kind_of_correct: type) -> tuple[FinishedGames, ByTrial]:
    def padded(rows: pd.DataFrame, axes: list[str]) -> np.ndarray:
        """Positions among `rows` by run, by the `axes`, and last by their order."""
        own = np.flatnonzero(rows["run"].isin(runs))
        keys = rows[["run", *axes]].iloc[own]
        place = keys.groupby(list(keys)).cumcount().to_numpy()
        sizes = (len(runs), len(table.episodes), len(table.blocks))[: 1 + len(axes)]
        positions = np.full((*sizes, place.max(initial=0) + 1), MISSING)
        positions[(runs.get_indexer(keys["run"]), *(keys[axis] for axis in axes), place)] = own
        return positions

    def integers(values: pd.Series | pd.Index, positions: np.ndarray, padding: int = MISSING) -> np.ndarray:
        return np.append(values, padding)[positions]

    def floats(values: pd.Series, positions: np.ndarray) -> np.ndarray:
        return np.append(values.astype(float), np.nan)[positions]

    def descriptions(rows: pd.DataFrame) -> Descriptions:
        length = rows["expected_length"].astype(float).fillna(rows["length"].astype(float))
        accuracy = rows["expected_accuracy"].astype(float).fillna(rows["correct"].astype(float))
        return Descriptions(*(floats(each, padded(rows, [])) for each in (length, accuracy)))

    game, trials = table.game, padded(table.game, TIME)[:, :, None]
    meetings = padded(table.meetings, ["episode"])
    membership = integers(table.agents["community"], padded(table.agents, []))
    seats = [integers(table.meetings[each], meetings, membership.shape[1]) for each in ("speaker", "other")]
    correct, generation = floats(game["correct"], trials), None
    if "first" in table.agents:
        first, last = (
            integers(table.agents[end], padded(table.agents, []))[:, None] for end in ("first", "last")
        )
        episode = np.arange(len(table.episodes))[:, None]
        generation = np.where((first <= episode) & (episode <= last), 0, MISSING)
    games = FinishedGames(
        trials=TrialArrays(
            *(integers(game[name], trials) for name in ("target", "context", "utterance", "response"))
        ),
        played=trials != MISSING,
        length=np.ma.masked_invalid(floats(game["length"], trials)),
        correct=np.ma.masked_array(correct.astype(kind_of_correct), np.isnan(correct)),
        speaker=integers(game["speaker"], trials),
        listener=integers(game["listener"], trials),
        pairs=np.stack(seats, axis=-1),
        communities=table.communities,
        membership=membership,
        contains=table.contains,
        audiences={name: descriptions(rows) for name, rows in table.audiences.items()},
        params={},
        generation=generation,
        measured={
            "membership": floats(game["p_membership"], trials),
            "listener_messages": floats(game["listener_messages"], trials),
        },
    )
    return games, integers(game.index, trials)
