"""Mean alignment in games of any size, by counting pairs of players instead of listing them.

A set of players is an integer with a bit for each, so one operation compares a player with all others.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import pandas as pd

from rsa_jax import limits
from rsa_jax.corpora.sharing import utterances_and_partners
from rsa_jax.corpora.utterances import TIME, Tokenizer, words

MEASURES = ["alignment_within", "alignment_across"]


def mean_alignment(trials: pd.DataFrame, *, every: int = 2, tokenize: Tokenizer = words) -> pd.DataFrame:
    """The means of `alignment`'s rows for each run, episode and block, in time linear in the trials."""
    rows, partners = utterances_and_partners(trials, every)
    speakers = rows[["run", "speaker"]].drop_duplicates()
    speakers["number"] = speakers.groupby("run", observed=True).cumcount()
    limits.SPEAKERS.check(int(speakers["number"].to_numpy().max(initial=0)) + 1)
    partners_in = _partner_sets(partners, speakers)
    rows = rows.merge(speakers, how="left").sort_values("run", kind="stable")
    # A target that only one player describes makes no pair, but its block still has a mean.
    rows["compared"] = rows.groupby(["run", "target"], observed=True)["number"].transform("nunique") > 1
    columns = ["run", *TIME, "number", "target", "utterance", "compared"]
    trial_rows = zip(*(rows[name].tolist() for name in columns), strict=True)
    words_of = functools.lru_cache(2**16)(lambda text: tuple(set(tokenize(text))))

    means = []
    for run, in_run in itertools.groupby(trial_rows, lambda row: row[0]):
        pairs = _Pairs()
        for episode, in_episode in itertools.groupby(in_run, lambda row: row[1]):
            pairs.start_episode(partners_in.get((run, episode), {}))
            for block, in_block in itertools.groupby(in_episode, lambda row: row[2]):
                for *_, player, target, utterance, compared in in_block:
                    if compared:
                        pairs.say(player, target, words_of(utterance))
                if block % every == 0:
                    means.append((run, episode, block, *pairs.means()))
    table = pd.DataFrame(means, columns=["run", *TIME, *MEASURES])
    return table.dropna(subset=MEASURES, how="all", ignore_index=True)


def _partner_sets(partners: pd.DataFrame, speakers: pd.DataFrame) -> dict[tuple, dict[int, int]]:
    """For each run and episode, the speakers who take part in it, each with the set of their partners."""
    others = speakers.rename(columns={"speaker": "other", "number": "other_number"})
    numbered = partners.merge(speakers).merge(others, how="left")
    sets: dict[tuple, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    columns = (numbered[name].tolist() for name in ("run", "episode", "number", "other_number"))
    for run, episode, player, other in zip(*columns, strict=True):
        # A partner who never speaks has no number.
        sets[run, episode][player] |= 0 if math.isnan(other) else 1 << int(other)
    return sets


class _Pairs:
    """One game's running counts of the pairs of latest utterances, and of those that share a word."""

    def __init__(self) -> None:
        self.latest: dict[int, dict[Hashable, Sequence[str]]] = defaultdict(dict)
        self.describers: dict[Hashable, int] = defaultdict(int)
        #: For each target and word, the players whose latest utterance has it.
        self.users: dict[Hashable, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.start_episode({})

    def start_episode(self, partners: dict[int, int]) -> None:
        self.partners, self.present = partners, 0
        self.pairs = self.sharing = self.pairs_within = self.sharing_within = 0
        # Players join one by one, so that each pair is counted once.
        for player in partners:
            for target, said in self.latest[player].items():
                self._count(player, target, said, +1)
            self.present |= 1 << player

    def say(self, player: int, target: Hashable, said: Sequence[str]) -> None:
        bit, users = 1 << player, self.users[target]
        before = self.latest[player].get(target)
        if before is not None:
            self._count(player, target, before, -1)
            for word in before:
                users[word] ^= bit
        self._count(player, target, said, +1)
        for word in said:
            users[word] |= bit
        self.describers[target] |= bit
        self.latest[player][target] = said

    def means(self) -> tuple[float, float]:
        """The share of pairs that share a word, among partners and among the rest."""
        across = self.pairs - self.pairs_within
        return (
            self.sharing_within / self.pairs_within if self.pairs_within else math.nan,
            (self.sharing - self.sharing_within) / across if across else math.nan,
        )

    def _count(self, player: int, target: Hashable, said: Sequence[str], sign: int) -> None:
        """Add, or take away, the pairs that one utterance makes with those of the others present."""
        if player not in self.partners:
            return
        others = self.describers[target] & self.present & ~(1 << player)
        users, sharers = self.users[target], 0
        for word in said:
            sharers |= users[word]
        sharers &= others
        self.pairs += sign * others.bit_count()
        self.sharing += sign * sharers.bit_count()
        self.pairs_within += sign * (others & self.partners[player]).bit_count()
        self.sharing_within += sign * (sharers & self.partners[player]).bit_count()
