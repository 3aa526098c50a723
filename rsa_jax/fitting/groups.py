"""Estimates for each condition, game or player."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.reading import GROUP, PLAYERS


class Groups(NamedTuple):
    #: A row for each group, with the columns that name it.
    names: pd.DataFrame
    #: The group of each record's utterance and of its response; −1 where that is not scored.
    of_choices: Int[np.ndarray, "record 2"]

    def label(self, number: int) -> str:
        return group_label(self.names.iloc[number].to_dict())


def group_label(group: Mapping[str, object]) -> str:
    return ", ".join(f"{column} {value}" for column, value in group.items())


def groups_of(likelihood: Likelihood, by: str) -> Groups:
    """A player's choices are its own utterances and responses. Players of different games are different."""
    rows = likelihood.encoded.records.rows
    if by == "player":
        keys = pd.concat([rows[["run"]].assign(player=rows[role]) for role in PLAYERS])
    else:
        keys = pd.concat(
            [rows[["run"]] if by in ("game", "run") else rows[[GROUP]].set_axis([by], axis=1)] * 2
        )
    counted = likelihood.scored.T.ravel()
    numbers = np.full(len(keys), -1)
    numbers[counted] = keys[counted].groupby(list(keys), sort=False, dropna=False).ngroup()
    return Groups(keys[counted].drop_duplicates(ignore_index=True), numbers.reshape(2, -1).T)
