"""Overlap and alignment as tables, with a row for each value that `rsa_jax.measures` averages."""

import numpy as np
import pandas as pd

from rsa_jax import limits
from rsa_jax.corpora.arrays import batches
from rsa_jax.corpora.numbering import as_text, number, partners
from rsa_jax.corpora.utterances import TIME, Tokenizer, spoken, word_counts, words
from rsa_jax.errors import InputError
from rsa_jax.measures import population, shared_words

DESCRIBER = ["run", "speaker", "target"]
BLOCK = ["run", *TIME]
NEEDED = [*BLOCK, "trial", "speaker", "listener", "target", "utterance"]
ALIGNMENT = ["alignment_within", "alignment_across"]


def overlap(trials: pd.DataFrame, *, tokenize: Tokenizer = words) -> pd.DataFrame:
    """Whether each post-test description shares a word with what its speaker said in each episode.

    Gives `run`, `speaker`, `target`, `condition`, the earlier `episode`, and `overlap`: 1 if any of
    the speaker's utterances for that target in that episode shares a word with the description.
    """
    descriptions = spoken(trials, [*DESCRIBER, "condition"], phase="post_test")
    if descriptions.empty:
        raise InputError("overlap needs post-test descriptions, in rows whose phase is 'post_test'")
    descriptions = descriptions[[*DESCRIBER, "condition", "utterance"]].assign(
        row=np.arange(len(descriptions))
    )
    earlier = spoken(trials, DESCRIBER)[[*DESCRIBER, "episode", "utterance"]]
    pairs = descriptions.merge(earlier, on=DESCRIBER, suffixes=("", "_earlier"))
    pairs["overlap"] = _share_a_word(pairs["utterance"], pairs["utterance_earlier"], tokenize)
    shared = pairs.groupby([*DESCRIBER, "condition", "episode", "row"], observed=True)["overlap"].max()
    return shared.reset_index().drop(columns="row")


def overlap_with_previous(trials: pd.DataFrame, *, tokenize: Tokenizer = words) -> pd.DataFrame:
    """The trials in which a speaker describes a target again, with a column `overlap`.

    It is 1 where the utterance shares a word with that speaker's previous one for the target.
    """
    rows = spoken(trials, DESCRIBER)
    table, values = number(rows.filter(NEEDED), tokenize), np.full(len(rows), np.nan)
    for games, positions in batches(table):
        values[positions[games.played]] = shared_words.overlap(games)[games.played]
    return rows.assign(overlap=values).iloc[table.game.index].reset_index(drop=True).dropna(subset="overlap")


def alignment(trials: pd.DataFrame, *, every: int = 2, tokenize: Tokenizer = words) -> pd.DataFrame:
    """Whether two players' latest utterances for a target share a word (Hawkins et al., 2023).

    Gives a row per run, target and two players (`speaker`, `other`) after `every` so many blocks
    of an episode. The value is in `alignment_within` if the two are partners in that episode, and
    in `alignment_across` if not. The rows grow with the square of the players; `mean_alignment`
    gives their means without listing them.
    """
    game = _game_trials(trials, every)
    table = number(game.filter(NEEDED), tokenize)
    said = game[[*DESCRIBER, "utterance"]].assign(speaker=as_text(game["speaker"]))
    parts = [said[:0].assign(episode=0, block=0)]
    for games, positions in batches(table):
        for chunk in population.latest_by_block(games, positions):
            is_said = chunk.latest >= 0
            step = np.nonzero(is_said)[1]
            when = {"episode": table.episodes[chunk.episode[step]], "block": table.blocks[chunk.block[step]]}
            parts.append(said.iloc[chunk.latest[is_said]].assign(**when))
    latest = game.loc[game["block"] % every == 0, BLOCK].drop_duplicates().merge(pd.concat(parts))

    describers = latest.groupby([*BLOCK, "target"], observed=True).size()
    limits.ALIGNED_PAIRS.check(int((describers * (describers - 1) // 2).sum()))
    pairs = latest.merge(latest.rename(columns={"speaker": "other", "utterance": "other_utterance"}))
    met = partners(game)
    met = pd.concat([met, met.rename(columns={"speaker": "other", "other": "speaker"})]).drop_duplicates()
    pairs = pairs[pairs["speaker"] < pairs["other"]].merge(met, how="left", indicator="found")
    shared = _share_a_word(pairs["utterance"], pairs["other_utterance"], tokenize)
    is_within = pairs["found"] == "both"
    return pairs[[*BLOCK, "target", "speaker", "other"]].assign(
        alignment_within=np.where(is_within, shared, np.nan),
        alignment_across=np.where(is_within, np.nan, shared),
    )


def mean_alignment(trials: pd.DataFrame, *, every: int = 2, tokenize: Tokenizer = words) -> pd.DataFrame:
    """The means of `alignment`'s rows for each run, episode and block, without listing those rows."""
    game = _game_trials(trials, every)
    check_speakers(game)
    values = np.full((len(game), 2), np.nan)
    for games, positions in batches(number(game.filter(NEEDED), tokenize)):
        run, episode, _, block, _ = np.nonzero(games.played)
        means = population.alignment(games)
        for column, name in enumerate(ALIGNMENT):
            values[positions[games.played], column] = means[f"{name}_pairs"][run, episode, block]
    table = game[BLOCK].assign(**dict(zip(ALIGNMENT, values.T, strict=True)))
    table = table[table["block"] % every == 0].drop_duplicates(BLOCK).dropna(subset=ALIGNMENT, how="all")
    return table.sort_values(BLOCK, ignore_index=True)


def check_speakers(trials: pd.DataFrame) -> None:
    """Alignment slows down in a crowd, which is usually a corpus whose games were not told apart."""
    speakers = trials.groupby("run", observed=True)["speaker"].nunique()
    limits.SPEAKERS.check(int(speakers.to_numpy().max(initial=0)))


def _game_trials(trials: pd.DataFrame, every: int) -> pd.DataFrame:
    """Silent trials stay, since they too say who plays with whom."""
    if every < 1:
        raise InputError(f"every must be at least 1, not {every}")
    spoken(trials, [*DESCRIBER, "listener"])  # Refuses a sweep, or a table that lacks a column.
    return (trials[trials["phase"] == "game"] if "phase" in trials else trials).reset_index(drop=True)


def _share_a_word(first: pd.Series, second: pd.Series, tokenize: Tokenizer) -> np.ndarray:
    codes, texts = pd.factorize(pd.concat([first, second]))
    contains = word_counts(pd.Series(texts), tokenize)
    return shared_words.share_a_word(contains, codes[: len(first)], codes[len(first) :]).astype(float)
