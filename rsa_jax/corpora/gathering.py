"""Gathers the rows of a file of messages into trials."""

import pandas as pd

from rsa_jax.corpora.cells import refuse
from rsa_jax.corpora.corpus import Report, pool_choices

#: Up to this share of trials whose rows disagree are slips. More mean that a column is missing.
MOST_DISAGREEING = 0.01
PARTING_HINT = "; if these are different trials or roles, say so with --trial, --room, --episode or --role"
CHOICE = ["response", "correct"]


def gather_trials(
    rows: pd.DataFrame, table: pd.DataFrame, columns: dict[str, str], kept: list[str], report: Report
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trials, indexed by a key, and the rows that belong to them, each with its trial's `key`.

    `rows` are the parsed cells of `table`, and `columns` gives the table's name for each of ours.
    """
    rows = _key_trials(rows, columns, report)
    is_speakers = rows["role"] == "speaker"
    rows = rows.assign(speaker=rows["player"].where(is_speakers))
    rows = rows.assign(chooser=_choosers(rows), listener=rows["listener"].where(is_speakers))
    shared = ["speaker", "listener", "target", "excluded", *kept]
    rows = _without_disagreement(rows, shared, table, columns, report)
    trials = rows.groupby("key")[["run", "episode", "block", "trial", "phase", "room", *shared]].first()

    # Trials may go by identifiers or by target; their order in the file then numbers them.
    is_numbered = trials["trial"].str.fullmatch("[0-9]{1,15}").fillna(False).all()
    trials["trial"] = trials["trial"].astype("int64") if is_numbered else trials.groupby("run").cumcount() + 1
    trials["excluded"] = trials["excluded"] == 1
    if "listener" not in columns:
        trials["listener"] = _other_player(trials, rows)
    return trials.join(_choices(rows, trials["target"], "correct" in columns)), rows


def _key_trials(rows: pd.DataFrame, columns: dict[str, str], report: Report) -> pd.DataFrame:
    """Give the messages of each trial one `key`, which rises with the trial's first line."""
    marker = [name for name in ("trial", "target") if name in columns][:1]
    if marker == ["target"]:
        rows = report.drop(rows, rows["target"].isna(), "messages without a target")
    named = [name for name in ("game", "episode", "block", "room", *marker) if name in columns]
    report.notes.append(f"A row of the trials holds all messages with the same {', '.join(named)}")
    parts = [name for name in ("run", "episode", "block", "phase", "condition", *marker) if name in rows]
    moments = rows.groupby(parts, sort=False, dropna=False).ngroup()
    if "room" not in columns and "listener" in columns:
        rows = rows.assign(room=_rooms_from_players(rows, moments))
    # In a post-test, players describe every target on their own.
    rows = rows.assign(room=rows["room"].mask(rows["phase"] == "post_test", rows["player"]))
    return rows.assign(key=rows.groupby([moments, rows["room"]], sort=False, dropna=False).ngroup())


def _rooms_from_players(rows: pd.DataFrame, moments: pd.Series) -> pd.Series:
    """Who plays with whom tells apart the pairs that play at once, if every message names its pair."""
    first, second = rows["player"].fillna(""), rows["listener"].fillna("")
    pairs = first.where(first < second, second) + "\n" + second.where(first < second, first)
    in_game = rows["phase"] == "game"
    spoken = in_game & (rows["role"] == "speaker") & (second != "")
    play_at_once = (pairs[spoken].groupby(moments[spoken]).nunique() > 1).any()
    replies = rows.loc[in_game & (rows["role"] == "listener"), ["player", "listener"]].drop_duplicates()
    # Where `player` is the sender of a listener's message, that row does not name the speaker.
    name_both = replies.notna().all(axis=None) and not any(
        player in listeners.split(";") for player, listeners in replies.to_numpy().tolist()
    )
    return pairs if play_at_once and name_both else rows["room"]


def _choosers(rows: pd.DataFrame) -> pd.Series:
    """Whose choice a row holds, in trials where several listeners have their own. Elsewhere it is empty."""
    names_speaker = (rows["player"] == rows.groupby("key")["speaker"].transform("first")).fillna(False)
    has_choice = (rows["role"] == "listener") & rows[CHOICE].notna().any(axis="columns")
    choosers = rows["player"].mask(names_speaker, rows["listener"]).where(has_choice)
    # One choice, repeated on the speaker's rows too, is the trial's.
    by_trial = rows[CHOICE].where(has_choice, axis="index").assign(chooser=choosers).groupby(rows["key"])
    kinds = by_trial.transform("nunique")
    are_several = (kinds["chooser"] > 1) & (kinds[CHOICE] > 1).any(axis="columns")
    return choosers.where(are_several, "")


def _without_disagreement(
    rows: pd.DataFrame, shared: list[str], table: pd.DataFrame, columns: dict[str, str], report: Report
) -> pd.DataFrame:
    """Leave out the rare trial whose rows give two values for one thing; refuse a file with many."""
    firsts = pd.concat(
        [
            rows.groupby("key")[shared].transform("first"),
            rows.groupby(["key", "chooser"])[CHOICE].transform("first"),
        ],
        axis="columns",
    )
    values = rows[firsts.columns]
    differs = values.notna() & firsts.notna() & (values != firsts).fillna(False).astype(bool)
    keys = rows.loc[differs.any(axis="columns"), "key"].drop_duplicates()
    if len(keys) > MOST_DISAGREEING * rows["key"].nunique():
        name = str(differs.sum().idxmax())
        column = columns["exclude" if name == "excluded" else name]
        refuse(table, column, differs[name], "expected the value on this trial's earlier rows", PARTING_HINT)
    if len(keys):
        report.count(f"trials whose rows disagree, the first on line {keys.index[0]}", len(keys))
    return report.drop(rows, rows["key"].isin(keys), "messages of trials whose rows disagree")


def _choices(rows: pd.DataFrame, targets: pd.Series, is_scored: bool) -> pd.DataFrame:
    """Each trial's response and accuracy, which comes from the targets unless the file `is_scored`."""
    choices = rows.groupby(["key", "chooser"], sort=False)[CHOICE].first().reset_index()
    if not is_scored:
        choices = choices.join(targets, on="key")
        # Refbank joins the responses of several listeners by semicolons.
        is_list = choices["response"].str.contains(";", na=False) & (not targets.str.contains(";").any())
        listed = choices[is_list].assign(response=choices["response"][is_list].str.split(";"))
        choices = pd.concat([choices[~is_list], listed.explode("response")], ignore_index=True)
        choices["correct"] = (choices["response"].astype("string") == choices["target"]).astype("Float64")
    return pool_choices(choices)


def _other_player(trials: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """The listener, in rooms where exactly two players wrote."""
    room = ["run", "episode", "room"]
    players = rows.dropna(subset="player").drop_duplicates([*room, "player"]).groupby(room, dropna=False)
    pairs = players["player"].agg(["first", "last", "size"]).query("size == 2").reset_index()
    pair = trials[room].merge(pairs, how="left").set_axis(trials.index)
    other = pair["first"].mask((pair["first"] == trials["speaker"]).fillna(False), pair["last"])
    return other.where(trials["speaker"].notna()).astype("string")
