"""Whether two descriptions of a target share a word: over time (overlap) and between players (alignment)."""

import numpy as np
import pandas as pd

from rsa_jax import limits
from rsa_jax.corpora.utterances import TIME, Tokenizer, spoken, word_counts, words
from rsa_jax.errors import InputError

DESCRIBER = ["run", "speaker", "target"]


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
    rows = _in_order(spoken(trials, DESCRIBER))
    previous = rows.groupby(DESCRIBER, observed=True)["utterance"].shift()
    rows, previous = rows[previous.notna()], previous.dropna()
    return rows.assign(overlap=_share_a_word(rows["utterance"], previous, tokenize))


def alignment(trials: pd.DataFrame, *, every: int = 2, tokenize: Tokenizer = words) -> pd.DataFrame:
    """Whether two players' latest utterances for a target share a word (Hawkins et al., 2023).

    Gives a row per run, target and two players (`speaker`, `other`) after `every` so many blocks
    of an episode. The value is in `alignment_within` if the two are partners in that episode, and
    in `alignment_across` if each has another partner. The rows grow with the square of the players;
    `mean_alignment` gives their means without listing them.
    """
    rows, partners = utterances_and_partners(trials, every)
    rows["step"] = rows.groupby(TIME).ngroup()
    checkpoints = rows.loc[rows["block"] % every == 0, ["run", *TIME, "step"]].drop_duplicates()
    present = partners[["run", "episode", "speaker"]].drop_duplicates()
    asked = checkpoints.merge(present).merge(rows[DESCRIBER].drop_duplicates())
    said = rows[[*DESCRIBER, "step", "utterance"]]
    latest = pd.merge_asof(asked.sort_values("step"), said, on="step", by=DESCRIBER)
    latest = latest.dropna(subset="utterance").drop(columns="step")

    describers = latest.groupby(["run", *TIME, "target"], observed=True).size()
    limits.ALIGNED_PAIRS.check(int((describers * (describers - 1) // 2).sum()))
    pairs = latest.merge(latest.rename(columns={"speaker": "other", "utterance": "other_utterance"}))
    pairs = pairs[pairs["speaker"] < pairs["other"]].merge(partners, how="left", indicator="found")
    shared = _share_a_word(pairs["utterance"], pairs["other_utterance"], tokenize)
    is_within = pairs["found"] == "both"
    return pairs[["run", *TIME, "target", "speaker", "other"]].assign(
        alignment_within=np.where(is_within, shared, np.nan),
        alignment_across=np.where(is_within, np.nan, shared),
    )


def utterances_and_partners(trials: pd.DataFrame, every: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What alignment is measured on: the utterances in order, and who plays with whom."""
    if every < 1:
        raise InputError(f"every must be at least 1, not {every}")
    rows = _in_order(spoken(trials, DESCRIBER)).astype({"speaker": str})
    return rows, _partners(spoken(trials, ["speaker", "listener"]))


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values([*TIME, "trial"] if "trial" in rows else TIME, ignore_index=True)


def _partners(rows: pd.DataFrame) -> pd.DataFrame:
    """Who plays with whom in each episode, both ways round; several listeners are joined by semicolons."""
    pairs = rows[["run", "episode", "speaker", "listener"]].drop_duplicates().astype({"speaker": str})
    pairs["other"] = [str(listeners).split(";") for listeners in pairs.pop("listener")]
    pairs = pairs.explode("other").astype({"other": str})
    return pd.concat(
        [pairs, pairs.rename(columns={"speaker": "other", "other": "speaker"})]
    ).drop_duplicates()


def _share_a_word(first: pd.Series, second: pd.Series, tokenize: Tokenizer) -> np.ndarray:
    counts = word_counts(pd.concat([first, second]), tokenize)
    return (counts[: len(first)].multiply(counts[len(first) :]).sum(axis=1) > 0).astype("float64")
