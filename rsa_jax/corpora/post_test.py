"""Adds a post-test that was saved in a file of its own to a game's corpus."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike

import pandas as pd

from rsa_jax.corpora.columns import columns_called, expected_names, find_columns
from rsa_jax.corpora.corpus import Corpus
from rsa_jax.corpora.message_file import read_messages
from rsa_jax.errors import InputError
from rsa_jax.tabular import as_text_table, column_list, read_table

NEEDED = ("game", "speaker", "target", "text")
AUDIENCE_COLUMNS = ("audience", "own_group", "condition")
AUDIENCES = {"in_group": ("in_group", "own_group"), "out_group": ("out_group", "other_group")}


def with_post_test(game: Corpus, source: str | PathLike | pd.DataFrame, named: Mapping[str, str]) -> Corpus:
    """Columns that the user `named` for the game's file count here too, where this file has them."""
    if (game.trials["phase"] == "post_test").any():
        raise InputError("the games already have a post-test")
    if isinstance(source, pd.DataFrame):
        table = as_text_table(source, "the post-test")
    else:
        table = read_table(source, expected=[*expected_names(named), *AUDIENCE_COLUMNS], r_missing=True)
    path, audiences = table.attrs["path"], columns_called(list(table), AUDIENCE_COLUMNS)
    if len(audiences) > 1:
        audiences = columns_called(audiences, AUDIENCE_COLUMNS[:2])
    own = {name: column for name, column in named.items() if name in NEEDED and column in table}
    found = find_columns(table, own, required=())
    for name in (name for name in NEEDED if name not in found):
        raise InputError(f"{path} has no column for {name}; found: {column_list(table)}")

    rows = pd.DataFrame({name: table[found[name]] for name in NEEDED}).assign(block="1", phase="post_test")
    if audiences:
        given = table[audiences[0]]
        spellings = list(given.dropna().unique())
        usual = {text: name for name, each in AUDIENCES.items() for text in columns_called(spellings, each)}
        rows["condition"] = given.replace(usual)
    rows.attrs = table.attrs
    post_test = read_messages(rows, {}, None, None, None, ())
    played = set(game.trials["run"].astype(str))
    descriptions, texts = (
        each[each["run"].astype(str).isin(played)] for each in (post_test.trials, post_test.messages)
    )
    if descriptions.empty:
        raise InputError(f"none of the games in {path} is among those that were played")
    post_test.report.count("descriptions from other games", len(post_test.trials) - len(descriptions))

    episode = game.trials["episode"].max() + 1
    game.report.notes.append(f"Post-test: {len(descriptions):,} descriptions from {path}")
    for reason, number in post_test.report.left_out.items():
        game.report.count(f"{reason}, in the post-test", number)
    trials, messages = (
        pd.concat([before, after.assign(episode=episode)], ignore_index=True)
        for before, after in ((game.trials, descriptions), (game.messages, texts))
    )
    return replace(game, trials=trials, messages=messages)
