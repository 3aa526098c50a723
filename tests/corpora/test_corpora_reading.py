import csv
import io

import numpy as np
import pandas as pd
import pytest

from rsa_jax.corpora import read_corpus
from rsa_jax.corpora.corpus import MISSING_MESSAGES
from rsa_jax.errors import InputError

MESSAGES = [
    ["game", "round", "trial", "target", "role", "player", "text", "response"],
    ["g1", "1", "1", "cat", "speaker", "a", "the sitting, tall one", "cat"],
    ["g1", "1", "1", "cat", "listener", "b", "with ears?", "cat"],
    ["g1", "1", "1", "cat", "speaker", "a", "yes;\nbig ears", "cat"],
    ["g1", "1", "2", "dog", "speaker", "a", "NA", "cat"],
    ["g1", "2", "3", "cat", "speaker", "b", "None", "cat"],
    ["g1", "2", "4", "dog", "listener", "a", "hello?", "dog"],
    ["g2", "1", "1", "cat", "speaker", "c", "=null", ""],
    ["g2", "1", "1", "cat", "speaker", "c", "", ""],
]


def as_text(rows, delimiter=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, **options).writerows(rows)
    # As R and readr do, quote the text NA.
    return file.getvalue().replace(f"{delimiter}NA{delimiter}", f'{delimiter}"NA"{delimiter}')


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "chat.csv").write_bytes(text.encode())
        return read_corpus(tmp_path / "chat.csv", **options)

    return write_and_read


SAVED_FORMS = {
    "clean": as_text(MESSAGES),
    "tabs": as_text(MESSAGES, "\t"),
    "excel": "\ufeff" + as_text([["Pilot"] + [""] * 7, [""] * 8, *MESSAGES, [""] * 8], ";"),
    "r": as_text([[str(number or ""), *row] for number, row in enumerate(MESSAGES)], quoting=csv.QUOTE_ALL),
    "capitals": as_text([[name.upper() for name in MESSAGES[0]], *MESSAGES[1:]]).replace(
        "speaker", "Speaker"
    ),
    "empirica": as_text([["gameId", *(f"data.{name}" for name in MESSAGES[0][1:])], *MESSAGES[1:]]),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_of_messages_gives_trials(read, form):
    corpus = read(SAVED_FORMS[form])
    trials = corpus.trials
    assert values(trials["utterance"]) == ["the sitting, tall one yes; big ears", "NA", "None", None, "=null"]
    assert values(trials["length"]) == [7, 1, 1, None, 1]
    assert values(trials["correct"]) == [1, 0, 1, 1, None]
    assert values(trials["listener_messages"]) == [1, 0, 0, 1, 0]
    assert values(trials["speaker"]) == ["a", "a", "b", None, "c"]
    assert values(trials["listener"]) == ["b", "b", "a", None, None]
    assert len(corpus.messages) + corpus.report.left_out["messages without text"] == len(MESSAGES) - 1


def test_the_report_counts_skipped_rows(read):
    report = read(SAVED_FORMS["excel"]).describe()
    assert "1  title rows in chat.csv" in report
    assert "2  blank rows in chat.csv" in report


def test_options_name_columns_and_roles(read):
    text = """Team,Go,Item,Who,Said
1,0,x,teacher,a b
1,0,x,pupil,ok
1,0,x,bot,time is up
1,1,x,teacher,a
1,1,,teacher,bye
"""
    columns = {"game": "team", "block": "go", "target": "item", "role": "who", "text": "said"}
    corpus = read(text, columns=columns, speaker_role="Teacher", listener_role="pupil")
    assert corpus.trials[["block", "length", "listener_messages"]].to_numpy().tolist() == [
        [1, 2, 1],
        [2, 1, 0],
    ]
    assert corpus.report.left_out == {"messages of other roles": 1, "messages without a target": 1}


def test_a_message_that_a_spreadsheet_made_an_error_is_left_out(read):
    corpus = read("game,round,trial,text\n1,1,1,a b\n1,1,2,#NAME?\n")
    assert values(corpus.trials["length"]) == [2, None] and "such as #NAME?" in corpus.describe()


def test_blocks_without_marked_trials(read):
    corpus = read("game,round,text\n1,1,a b c\n1,1,d e f\n1,2,a\n", trials_per_block=2)
    assert corpus.trials["length"].tolist() == [3, 0.5]
    assert corpus.trials["listener_messages"].isna().all()


def test_responses_match_targets_that_pandas_wrote_as_floats(read):
    corpus = read("game,block,target,response,text\n1,1,3,3.0,a\n1,1,4,,b\n1,1,5,50.0,c\n")
    assert values(corpus.trials["correct"]) == [1, None, 0]
    assert read("game,block,target,response,text\n1,1,caf\xe9,cafe\u0301,a\n").trials["correct"][0] == 1
    assert "spelled alike" in read("game,block,target,response,text\n1,1,A,A.png,a\n").describe()


@pytest.mark.parametrize("phase", ["post_test", "post-test", "posttest", "Post Test"])
def test_spellings_of_the_post_test(read, phase):
    trials = read(f"game,block,target,phase,text\n1,1,A,Game,a\n1,1,B,,a\n1,1,A,{phase},b\n").trials
    assert trials["phase"].tolist() == ["game", "game", "post_test"]


@pytest.mark.parametrize("gap", ["NA", '"NA"', ""])
@pytest.mark.parametrize("roles", [{}, {"speaker_role": "speaker", "listener_role": "listener"}])
def test_a_trial_in_which_nobody_wrote(read, gap, roles):
    text = f"game,block,trial,role,text\n1,1,1,speaker,green kite\n1,1,1,listener,ok\n1,1,2,{gap},{gap}\n"
    trials = read(text, **roles).trials
    assert (values(trials["length"]), values(trials["listener_messages"])) == ([2, None], [1, 0])


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("player,correct", ["a,NA", "b,TRUE", "b,TRUE", "c,FALSE"]),
        ("player,correct", ["a,FALSE", "b,NA", "b,TRUE", "c,FALSE"]),
        ("player,target,response", ["a,K,", "b,K,K", "b,K,K", "c,K,L"]),
        ("player,listener,correct", ["a,b;c,", "b,b;c,TRUE", "b,b;c,TRUE", "c,b;c,FALSE"]),
        ("speaker,listener,correct", ["a,,", "a,b,TRUE", "a,b,TRUE", "a,c,FALSE"]),
    ],
)
def test_each_of_several_listeners_counts_once(read, columns, rows):
    said = ["speaker,green kite", "listener,ok", "listener,got it", "listener,sure"]
    body = "".join(f"1,1,1,{message},{row}\n" for message, row in zip(said, rows, strict=True))
    trials = read(f"game,block,trial,role,text,{columns}\n{body}").trials
    assert trials[["length", "correct", "listener_messages"]].to_numpy().tolist() == [[2, 0.5, 3]]


@pytest.mark.parametrize("row", [",,,,FALSE", "1,,,,"])
def test_a_value_filled_down_past_the_last_message(read, row):
    corpus = read(f"game,block,trial,text,irrelevant\n1,1,1,green kite,FALSE\n{row}\n")
    assert corpus.trials["length"].tolist() == [2]
    assert corpus.report.left_out == {"rows with no message that name no trial": 1}


def test_rare_disagreement_is_left_out_and_common_disagreement_refused(read):
    def chat(slips):
        rows = (
            f"1,1,{trial},A,green\n1,1,{trial},{'B' if trial in slips else 'A'},kite\n"
            for trial in range(1, 1001)
        )
        return "game,block,trial,target,text\n" + "".join(rows)

    corpus = read(chat([7]))
    assert corpus.trials["length"].tolist() == [2] * 999
    assert corpus.report.left_out == {
        "trials whose rows disagree, the first on line 15": 1,
        "messages of trials whose rows disagree": 2,
    }
    with pytest.raises(InputError, match=r"line 15, column 'target'.*--room"):
        read(chat(range(7, 18)))


def test_a_quoted_na_is_a_players_name(read):
    trials = read('game,block,trial,speaker,text\n1,1,1,"NA",a\n1,1,2,NA,b\n').trials
    assert values(trials["speaker"]) == ["NA", None]


def test_pairs_that_play_at_once_stay_apart(read):
    text = "game,block,trial,speaker,listener,text\n1,1,1,a,b,x y\n1,1,1,c,d,z\n"
    assert read(text).trials["length"].tolist() == [2, 1]
    with pytest.raises(InputError, match=r"line 3, column 'speaker'.*--room"):
        read(text, columns={"listener": ""})


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("game,round,words\n1,1,a", {}, "no column for text; found: 'game', 'round', 'words'"),
        ("game,round,text\n1,1,a", {}, "no column for trial or target"),
        ("game,round,rep,trial,text\n1,1,1,1,a", {}, "both 'round' and 'rep' could be the block"),
        ("game,round,trial,text\n1,1,1,a", {"columns": {"role": "who"}}, "no column 'who'; found: 'game'"),
        ("game,round,trial,text\n1,1,1,a", {"columns": {"txt": "text"}}, "did you mean 'text'"),
        ("game,round,trial,text\n1,1,1,a", {"keep": ["age"]}, "no column 'age'"),
        ("game,round,trial,text,length\n1,1,1,a,9", {"keep": ["length"]}, "cannot keep the column 'length'"),
        ("game,round,trial,text\n1,1,1,a", {"trials_per_block": 0}, "at least 1"),
        ("game,round,trial,text\n1,1,1,a\n,1,2,b", {}, "line 3, column 'game': each message needs"),
        ("game,round,trial,text\n1,one,1,a", {}, "line 2, column 'round': expected a number"),
        ("game,round,trial,text\n1,1.5,1,a", {}, "expected a whole number"),
        ("game,round,trial,text,correct\n1,1,1,a,maybe", {}, "expected TRUE or FALSE, found 'maybe'"),
        ("game,round,trial,text,role\n1,1,1,a,bot", {}, "found 'bot'; name both with --speaker-role"),
        ("game,round,trial,text,role\n1,1,1,a,bot", {"speaker_role": "x"}, "no message has the role 'x'"),
        ("game,round,trial,text,target\n1,1,1,a,x\n1,1,1,b,y", {}, "line 3, column 'target'"),
        ('game,round,trial,text\n1,1,1,"{""text"":""a""}"', {}, "unpack the JSON"),
        (
            "game,round,trial,text,exclude\n1,1,1,a,TRUE",
            {},
            "no speaker's message.*1 trials marked as excluded",
        ),
        ("game,round,trial,text,phase\n1,1,1,a,practice", {}, "game or post_test, found 'practice'"),
        ("game,round,trial,text,role\n1,1,1,a,NA", {}, "expected a role, found NA"),
        ("game,round,trial,text\n1," + "9" * 400 + ",1,a", {}, "expected a number"),
        ("game,round,trial,text\n", {}, "no speaker's message"),
    ],
)
def test_unusable_files_name_the_cause(read, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **options)


@pytest.mark.parametrize(
    ("played", "blocks"),
    [
        ([(1, 1, 1), (1, 1, 2), (1, 2, 1), (1, 2, 2)], [1, 2, 1, 2]),
        ([(1, 0, 0), (1, 0, 1), (1, 1, 2), (1, 1, 3)], [1, 2, 1, 2]),
        # The second game lost the first block of each episode.
        ([(1, 1, 1), (1, 1, 2), (1, 2, 3), (1, 2, 4), (2, 1, 2), (2, 2, 4)], [1, 2, 1, 2, 2, 2]),
        # The second game changed partners a block later.
        ([(1, 1, 1), (1, 2, 2), (2, 1, 1), (2, 1, 2), (2, 2, 3)], [1, 1, 1, 2, 1]),
        ([(1, 1, 3), (1, 1, 6)], [3, 6]),
    ],
)
def test_blocks_count_from_one_within_their_episode(read, played, blocks):
    text = as_text([["game", "episode", "block", "target", "text"], *([*row, "x", "a"] for row in played)])
    assert read(text).trials["block"].tolist() == blocks


REFBANK = {
    "conditions.csv": "condition_id,group_size\n1,3\n2,2\n",
    "trials.csv": """\
trial_id,game_id,condition_id,stage_num,trial_num,rep_num,target,describer,matchers,exclude
1,1,1,1,1,1,A,1,2;3,NA
2,1,1,1,2,2,A,1,2;3,FALSE
3,1,1,2,3,3,A,2,1;3,NA
4,1,1,2,4,4,A,2,1;3,TRUE
5,2,2,1,1,1,B,4,5,NA
6,2,2,1,2,NA,B,4,5,NA
""",
    "messages.csv": """trial_id,player_id,role,text,message_number,message_irrelevant
1,1,describer,on one leg,10,FALSE
1,1,describer,a dancer,2,NA
1,1,describer,how are you all,1,TRUE
1,2,matcher,which?,3,FALSE
1,3,matcher,fine thanks,4,TRUE
2,1,describer,lol,1,TRUE
3,2,describer,null,1,FALSE
4,2,describer,left out with its trial,1,FALSE
6,4,describer,unplaced,1,FALSE
9,2,describer,stray,1,FALSE
""",
    "choices.csv": "trial_id,choice_id\n1,A\n1,B\n2,A\n2,timed_out\n3,NA\n4,A\n5,B\n6,B\n",
}
LATER_REFBANK = {
    name.replace("choices", "selections"): text.replace("choice_id", "selected_image")
    .replace("_number", "_num")
    .replace("rep_num,target", "round_num,target_image")
    for name, text in REFBANK.items()
}


def write_folder(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("files", [REFBANK, LATER_REFBANK])
def test_both_refbank_layouts(tmp_path, files):
    corpus = read_corpus(write_folder(tmp_path, files), keep=["group_size"])
    trials = corpus.trials
    assert trials[["episode", "block"]].to_numpy().tolist() == [[1, 1], [1, 2], [2, 1], [1, 1]]
    assert values(trials["utterance"]) == ["a dancer on one leg", None, "null", None]
    assert values(trials["length"]) == [5, None, 1, None]
    assert values(trials["response"]) == ["A;B", "A;timed_out", None, "B"]
    assert values(trials["correct"]) == [0.5, 0.5, None, 1]
    assert values(trials["listener_messages"]) == [1, 0, 0, None]
    assert values(trials["group_size"]) == ["3", "3", "3", "2"]

    def left_out(kind):
        return sum(number for reason, number in corpus.report.left_out.items() if reason.startswith(kind))

    assert len(corpus.messages) + left_out("messages") == 10
    assert len(trials) + left_out(("trials marked", "trials without")) == 6
    assert left_out("trials with no speaker's message") == 2


@pytest.mark.parametrize("choices", [{}, {"choices.csv": "trial_id,player_id,choice_id\n"}])
def test_refbank_without_choices(tmp_path, choices):
    files = {name: REFBANK[name] for name in ("trials.csv", "messages.csv")}
    assert np.isnan(read_corpus(write_folder(tmp_path, files | choices)).trials["correct"]).all()


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("trials.csv", "2,1,1,1,2,2", "1,1,1,1,2,2", "line 3, column 'trial_id'"),
        ("trials.csv", "rep_num", "rep", "no column 'rep_num' or 'round_num'; found: 'trial_id'"),
        ("trials.csv", REFBANK["trials.csv"].partition("\n")[2], "", "has no trials"),
        ("messages.csv", "matcher", "robot", "expected describer or matcher, found 'robot'"),
        ("choices.csv", "choice_id", "pick", "no column 'choice_id' or 'selected_image'"),
    ],
)
def test_broken_refbank_folders(tmp_path, name, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_corpus(write_folder(tmp_path, {**REFBANK, name: REFBANK[name].replace(old, new)}))


def test_a_bad_byte_is_reported_with_its_line(tmp_path):
    write_folder(tmp_path, REFBANK)
    (tmp_path / "messages.csv").write_bytes(
        REFBANK["messages.csv"].encode().replace(b"a dancer", b"kite\x90s")
    )
    with pytest.raises(InputError, match=r"messages\.csv, line 3: this is not UTF-8"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(("written", "length", "missing"), [("NA", None, 1), ('"NA"', 1, 0)])
def test_rs_na_is_no_message_unless_quoted(tmp_path, read, written, length, missing):
    files = {**REFBANK, "messages.csv": REFBANK["messages.csv"].replace("null", written)}
    flat = f"game,block,trial,text\n1,1,1,a\n1,1,2,b\n1,1,3,{written}\n"
    for corpus in (read_corpus(write_folder(tmp_path, files)), read(flat)):
        assert values(corpus.trials["length"])[2] == length
        assert corpus.report.left_out.get(MISSING_MESSAGES, 0) == missing
        assert ("Messages whose text is NA, each taken as one word: 1" in corpus.describe()) != missing


def test_workbooks_give_what_csv_files_give(tmp_path, read):
    pd.DataFrame(MESSAGES[1:-2], columns=MESSAGES[0]).astype({"round": float}).to_excel(
        tmp_path / "chat.xlsx"
    )
    pd.testing.assert_frame_equal(
        read_corpus(tmp_path / "chat.xlsx").trials, read(as_text(MESSAGES[:-2])).trials
    )
    expected = read_corpus(write_folder(tmp_path, REFBANK)).trials
    pd.read_csv(tmp_path / "trials.csv").to_excel(tmp_path / "trials.xlsx", index=False)
    (tmp_path / "trials.csv").unlink()
    pd.testing.assert_frame_equal(read_corpus(tmp_path).trials, expected)


def test_refbanks_tables_joined_into_one_file(read):
    trials = read("""\
game_id,trial_id,trial_num,round_num,target_image,describer,matchers,player_id,role,text,selected_image
1,71,1,1,A,1,2;3,1,describer,tall green kite,A;B
1,71,1,1,A,1,2;3,2,matcher,which?,A;B
1,72,2,2,A,1,2;3,NA,NA,NA,A;A
""").trials
    assert values(trials["length"]) == [3, None]
    assert trials[["block", "trial", "correct", "listener_messages"]].to_numpy().tolist() == [
        [1, 1, 0.5, 1],
        [2, 2, 1, 0],
    ]


def test_other_folders(tmp_path):
    with pytest.raises(InputError, match=r"it has no trials\.csv; found: notes\.txt"):
        read_corpus(write_folder(tmp_path, {"notes.txt": ""}))
    with pytest.raises(InputError, match="are for a file"):
        read_corpus(tmp_path, columns={"text": "said"})


def test_ids_match_however_their_digits_were_typed_and_broken_ones_are_refused(tmp_path):
    def games(first):
        (tmp_path / "chat.csv").write_text(f"game,block,target,text\n{first},1,A,hi\n1,2,A,ho\n", "utf-8")
        return read_corpus(tmp_path / "chat.csv").trials["run"].nunique()

    assert games("\N{FULLWIDTH DIGIT ONE}") == 1
    for broken in ("#REF!", "n/a"):
        with pytest.raises(InputError, match=f"line 2, column 'game'.*{broken}"):
            games(broken)
