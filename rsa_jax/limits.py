"""The limits on size. docs/limits.md lists them all, and a test keeps that page true."""

import math
from typing import NamedTuple

from rsa_jax.errors import InputError


class Limit(NamedTuple):
    most: int
    #: What is counted, in the plural.
    things: str
    advice: str = ""

    def check(self, count: int, source: object = None) -> None:
        """`source` is the file, if any, in which the things were counted."""
        if count > self.most:
            shown = f"{count:,}" if count < 10**15 else f"about 10^{math.log10(count):.0f}"
            advice = f"; {self.advice}" if self.advice else ""
            where = "" if source is None else f"{source}: "
            raise InputError(f"{where}{shown} {self.things} are more than the limit of {self.most:,}{advice}")


OBJECTS = Limit(100, "objects")
WORDS = Limit(1000, "words")
UTTERANCES = Limit(20_000, "utterances", "lower words or max_length")
REFINED_OBJECTS = Limit(16, "objects of a word with refinements", "put the word in fixed_words")
#: The greatest size of a number in a table of meanings.
MOST_MEANING = 1000
CONTEXTS = Limit(20_000, "contexts", "list the ones that you need")
TABLE_CELLS = Limit(
    2**28,
    "numbers in the lexicons' tables",
    "the lexicons are too many to enumerate; use fewer words, objects or contexts, or let auto sample them",
)
EFFORT = Limit(2**22, "samples or steps (effort)")
SAMPLED_CELLS = Limit(2**27, "numbers in the sampled lexicons' tables", "lower effort")

CELLS_TO_PLAY = Limit(
    2**15,
    "utterances times objects under a sampled engine",
    "playing would take days, so lower max_length, choose conjunctions, or set a small effort",
)
RUN_HOURS = Limit(24, "estimated hours of one core for one run", "lower words, contexts, blocks or episodes")
AGENTS = Limit(100_000, "agents")
EDGES = Limit(2_000_000, "edges in a random graph", "lower agents or degree")
EPISODES = Limit(100_000, "episodes")
BLOCKS = Limit(1_000_000, "blocks in a run", "lower episodes or blocks")
TRIALS = Limit(20_000_000, "trials in a run", "lower agents, episodes or blocks")
REMEMBERED = Limit(2**29, "numbers in one run's memories of partners", "lower agents, episodes or contexts")
RUN_BYTES = Limit(2**33, "bytes of samples in one run", "lower effort, agents or episodes")

SETTINGS = Limit(5_000_000, "settings in a grid")
LISTED_VALUES = Limit(1_000_000, "rows of a grid, or values of one name")
STRUCTURES = Limit(2000, "combinations of structural keys in a grid", "each one compiles anew")
BLOCKS_IN_MEMORY = Limit(20_000_000, "blocks in a summary in memory", "give a folder as out")

FILE_BYTES = Limit(250_000_000, "bytes in a file")
ROWS = Limit(5_000_000, "rows in a table")
COLUMNS = Limit(16_384, "columns in a table")
CELLS = Limit(50_000_000, "cells in a table")
SPEAKERS = Limit(10_000, "speakers in one game", "check the column of games")
ALIGNED_PAIRS = Limit(20_000_000, "pairs for alignment to list", "use mean_alignment")
PADDED_TRIALS = Limit(
    2**27,
    "trials to measure (padded to the longest game)",
    "measure games of different lengths apart with --by",
)
PERMUTATIONS = Limit(1_000_000, "permutations")
DRAWS = Limit(1_000_000, "draws from a posterior")
SCRIPTED_TRIALS = Limit(2**27, "trials to fit (padded to the longest game)", "fit fewer games at once")

NAME_BYTES = Limit(200, "bytes in an experiment's name")
NESTING = Limit(32, "levels of nesting in a value or key")
DIGITS = Limit(40, "digits in a whole number")
