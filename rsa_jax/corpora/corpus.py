"""A corpus in the tables that simulations also give, with an account of what was left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.results.result import Result
from rsa_jax.text import SPREADSHEET_ERRORS

TRIAL_COLUMNS: tuple[str, ...] = (
    "run",
    "episode",
    "block",
    "trial",
    "phase",
    "speaker",
    "listener",
    "target",
    "utterance",
    "response",
    "length",
    "correct",
    "listener_messages",
)
#: When the players arrived and left, in a population that changes.
STAYS: tuple[str, ...] = tuple(
    f"{role}_{end}_episode" for role in ("speaker", "listener") for end in ("first", "last")
)
#: The further columns of a table of trials that measures read where they are present.
OPTIONAL_COLUMNS = (
    "context",
    "condition",
    "speaker_community",
    "listener_community",
    "p_membership",
    "expected_length",
    "expected_accuracy",
    *STAYS,
)
# Thai, kana and Han characters.
UNSPACED_SCRIPT = "[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]"
MISSING_MESSAGES = 'messages that are NA, the mark for a missing value (write "NA" in quotes for the word)'


@dataclass
class Report:
    """What reading left out, as counts by reason, and what else a reader of the numbers should know."""

    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def count(self, reason: str, number: int) -> None:
        if number:
            self.left_out[reason] = self.left_out.get(reason, 0) + int(number)

    def drop(self, rows: pd.DataFrame, unwanted: pd.Series, reason: str) -> pd.DataFrame:
        """`rows` without the unwanted ones, which are counted under `reason`."""
        self.count(reason, unwanted.sum())
        return rows[~unwanted]

    def note_count(self, is_noted: pd.Series, what: str) -> None:
        if is_noted.any():
            self.notes.append(f"{what}: {is_noted.sum():,}")

    def count_skipped_rows(self, table: pd.DataFrame) -> None:
        name = Path(table.attrs["path"]).name
        self.count(f"title rows in {name}", table.attrs.get("title_rows", 0))
        self.count(f"blank rows in {name}", table.attrs.get("blank_rows", 0))


@dataclass(frozen=True)
class Corpus:
    """`trials` has a row per trial, as a simulation's does; `messages` has a row per message."""

    trials: pd.DataFrame
    messages: pd.DataFrame
    report: Report
    #: The simulation that played the trials, where they were read from one.
    result: Result | None = None

    def describe(self) -> str:
        """The size of the corpus, how it was read, and what was left out."""
        lines = [
            f"{self.trials['run'].nunique():,} games, {len(self.trials):,} trials, "
            f"{len(self.messages):,} messages",
            *self.report.notes,
            "Left out:" if self.report.left_out else "Nothing was left out.",
            *(f"{number:>8,}  {reason}" for reason, number in self.report.left_out.items()),
        ]
        return "\n".join(lines)


def assemble(
    trials: pd.DataFrame, messages: pd.DataFrame, report: Report, source: str | Path, keep: Sequence[str]
) -> Corpus:
    """Apply the exclusions, and give each trial its utterance, length and listener messages.

    `trials` is indexed by the `key` that `messages` refer to. Trials carry an `excluded` flag, and
    messages, in the order sent, an `irrelevant` flag and a missing utterance for R's NA. `keep` names
    the trials' further columns.
    """
    trials = _count_from_one(trials, report)
    is_excluded = messages["key"].isin(trials.index[trials["excluded"]])
    trials = report.drop(trials, trials["excluded"], "trials marked as excluded")
    messages = report.drop(messages, is_excluded, "messages of excluded trials")
    messages = report.drop(messages, messages["irrelevant"], "messages marked as irrelevant")
    messages = report.drop(messages, messages["utterance"].isna(), MISSING_MESSAGES)
    is_error = messages["utterance"].isin(SPREADSHEET_ERRORS)
    messages = report.drop(
        messages, is_error, "messages that a spreadsheet turned into an error, such as #NAME?"
    )
    messages = report.drop(messages, messages["utterance"] == "", "messages without text")
    if not (messages["role"] == "speaker").any():
        reasons = "".join(f"; left out {number:,} {reason}" for reason, number in report.left_out.items())
        raise InputError(f"{source} has no speaker's message to analyze{reasons}")
    report.note_count(messages["utterance"] == "NA", "Messages whose text is NA, each taken as one word")
    report.note_count(
        messages["utterance"].str.contains(UNSPACED_SCRIPT),
        "Words are counted between spaces. Messages in a script without spaces, which need segmenting first",
    )
    if trials["correct"].max() == 0:
        report.notes.append("No choice is correct: check that responses and targets are spelled alike")
    trials = _add_speech(trials, messages)
    report.count(
        "trials with no speaker's message (from length, not accuracy)", trials["length"].isna().sum()
    )

    further = [name for name in dict.fromkeys(keep) if name not in TRIAL_COLUMNS]
    placed = ["run", "episode", "block", "trial", "phase", "target", *further]
    messages = messages[["key", "role", "player", "utterance"]].join(trials[placed], on="key")
    order = ["run", "episode", "block", "trial"]
    return Corpus(
        trials[[*TRIAL_COLUMNS, *further]].sort_values(order, ignore_index=True),
        messages[[*placed, "role", "player", "utterance"]].sort_values(order, ignore_index=True),
        report,
    )


def pool_choices(choices: pd.DataFrame) -> pd.DataFrame:
    """For each `key`, its listeners' responses joined by semicolons, and the share that are `correct`."""
    made = choices.dropna(subset="response")
    responses = (made["response"].astype(object) + ";").groupby(made["key"]).sum()
    return pd.DataFrame(
        {
            "response": responses.astype("string").str.removesuffix(";"),
            "correct": choices["correct"].astype("float64").groupby(choices["key"]).mean(),
        }
    )


def check_kept_names(keep: Sequence[str]) -> None:
    """A carried column must not take the place of one that the tables or the summary need."""
    taken = {*TRIAL_COLUMNS, "key", "role", "player", "excluded", "measure", "value", "mean", "se", "n"}
    for name in keep:
        if name in taken:
            raise InputError(f"cannot keep the column {name!r} under that name, which is in use; rename it")


def _add_speech(trials: pd.DataFrame, messages: pd.DataFrame) -> pd.DataFrame:
    is_speakers = messages["role"] == "speaker"
    spoken: dict[object, list[str]] = defaultdict(list)
    for key, text in messages.loc[is_speakers, ["key", "utterance"]].to_numpy().tolist():
        spoken[key] += text.split()
    replies = messages.loc[~is_speakers, "key"].value_counts().reindex(trials.index, fill_value=0)
    # A game without a transcript says nothing about how often its listeners spoke.
    has_transcript = trials["run"].isin(trials.loc[messages["key"].unique(), "run"].unique())
    return trials.assign(
        utterance=pd.Series({key: " ".join(words) for key, words in spoken.items()}, dtype="string"),
        length=pd.Series({key: len(words) for key, words in spoken.items()}, dtype="float64"),
        listener_messages=replies.astype("float64").where(has_transcript),
    )


def _count_from_one(trials: pd.DataFrame, report: Report) -> pd.DataFrame:
    trials = trials.astype(dict.fromkeys(["episode", "block", "trial"], "int64"))
    for name in ("episode", "block", "trial"):
        if (trials[name] == 0).any():
            trials[name] += 1
            report.notes.append(f"The file counts {name}s from 0; here they start at 1")
    skipped = _blocks_before_episode(trials)
    if skipped.any():
        report.notes.append("The file counts blocks across episodes; here they start again with each")
    return trials.assign(block=trials["block"] - skipped)


def _blocks_before_episode(trials: pd.DataFrame) -> pd.Series:
    """How far each trial's block number has run on from earlier episodes.

    A game's own first block may be lost, so other games of its condition say where an episode starts.
    """
    design = trials["condition"].fillna("") if "condition" in trials else ""
    spans = trials.assign(design=design).groupby(["run", "episode"])
    spans = spans.agg(first=("block", "min"), last=("block", "max"), design=("design", "first"))
    usual_first = spans.groupby(["design", "episode"])["first"].transform("min")
    follows_on = spans.groupby("run")["last"].shift(fill_value=0) + 1
    first = usual_first.clip(lower=follows_on.clip(upper=spans["first"]))
    is_later = spans.index.get_level_values("episode") > trials["episode"].min()
    skipped = (first - 1).where(is_later & (usual_first > 1), 0).rename("skipped")
    return trials[["run", "episode"]].join(skipped, on=["run", "episode"])["skipped"]
