"""Sizes past a limit, and any text at all, get a value or a one-line error."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import hypothesis.strategies as st
import pytest
import tomli_w
from hypothesis import given
from support import ROOT, in_process

import rsa_jax
from rsa_jax import InputError, limits
from rsa_jax.experiment.grid import parse_axis, with_grid
from rsa_jax.experiment.loading import to_toml
from rsa_jax.experiment.settings import expand

FILES = {
    "nested.toml": "alpha = " + "[" * 5000 + "]" * 5000,
    "key.toml": "a." * 20_000 + "a = 1",
    "digits.toml": "seed = " + "1" * 5000,
    "hex.toml": "blocks = 0x" + "f" * 5000,
    "design.csv": "episode,block,speaker,listener\n1,1000000000,a,b\n",
    "rows.csv": "depth\n1\n2\n",
}
AXES = "--grid alpha=1:2:1000 --grid bias=0:0.1:1000 --grid discount=0:1:1000"
TOO_LARGE = [
    *(f"run {name}" for name in FILES if name.endswith(".toml")),
    "run reduction --set design=design.csv",
    "run reduction --set blocks=10000000",
    "run reduction --set name=" + "x" * 300,
    "run reduction --set alpha=" + "[" * 5000,
    "run community --set effort=16777216",
    "run community --set agents=1000000",
    "run community --set agents=20000",
    "run community --set agents=100000 --set topology=mixing --set episodes=40",
    "run reduction --set agents=20000 --set topology=ring --set degree=19998 --set episodes=1",
    "run code-switching --set unknown_from=99999999999",
    "sweep reduction --grid alpha=1:2:7000 --grid cost_weight=0:1:7000",
    "sweep reduction --grid blocks=1:100000:100000",
    "sweep reduction --grid alpha=1:2:1000000000",
    f"sweep reduction --grid-file rows.csv {AXES}",
    "analyze rows.csv --permutations 1000000000000",
]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize("line", TOO_LARGE, ids=lambda line: line[:60])
def test_a_size_past_its_limit_gets_one_line(line, files):
    status, _, error = in_process(*line.split())
    assert status == 2 and "the limit of" in error
    assert error.count("\n") == 1 and len(error) < 250
    assert not Path("results").exists()


def test_refusals_come_before_jax_is_imported(files):
    code = f"""
import sys
from support import in_process
for line in {TOO_LARGE}:
    in_process(*line.split())
sys.exit("jax" in sys.modules)
"""
    assert (
        subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(ROOT / "tests")}).returncode == 0
    )


def test_a_summary_too_large_for_memory_needs_a_folder():
    with pytest.raises(InputError, match="give a folder"):
        rsa_jax.sweep(rsa_jax.load("reduction", blocks=100_000), {"alpha": "1:2:1000"})


def test_the_docs_state_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text()
    stated = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    assert len(stated) > 20
    assert [each for each in stated if f"| {each.things.capitalize()} | {each.most:,} |" not in page] == []


KEYS = st.sampled_from(list(rsa_jax.Experiment.model_fields))
WORDS = st.sampled_from(
    ["o1", "o2", "w1", "w1 w2", "all", "real", "mixing", "design", "edges", "a:b", "unset"]
)
SCALARS = (
    st.integers(-1, 5)
    | st.integers()
    | st.floats()
    | st.booleans()
    | WORDS
    | st.text(max_size=4)
    | st.dates()
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(KEYS | st.sampled_from(["uniform", "episode", "speaker", "x"]), inner, max_size=3)
    ),
    max_leaves=6,
)
PIECES = st.sampled_from([*"0129:,.-[]{}=\"' e\n", "log", "inf", "nan", "true", "1e308", "unset", "mean"])


@given(KEYS, st.lists(PIECES, max_size=8).map("".join) | st.text(max_size=8))
def test_any_grid_text_gives_settings_or_an_error(name, text):
    with suppress(InputError):
        assert len(expand(with_grid(rsa_jax.load("reduction"), {name: text}))) == len(parse_axis(text))


@given(st.lists(st.floats(allow_nan=False) | st.integers(-(10**9), 10**9), min_size=1, max_size=5))
def test_listed_values_read_back_the_same(values):
    assert parse_axis(",".join(map(repr, values))) == values


@given(st.floats(1e-6, 1e6), st.floats(1e-6, 1e6), st.integers(2, 50), st.booleans())
def test_a_range_has_its_ends_and_its_count(start, stop, size, log):
    values = parse_axis(f"{start}:{stop}:{size}" + ":log" * log)
    assert len(values) == size and (values[0], values[-1]) == pytest.approx((start, stop), rel=1e-11)


def loaded(content):
    with TemporaryDirectory() as folder:
        Path(folder, "experiment.toml").write_bytes(content)
        experiment = rsa_jax.load(Path(folder, "experiment.toml"))
        expand(experiment)
        return experiment


@given(
    st.dictionaries(KEYS, VALUES, min_size=1, max_size=3).map(tomli_w.dumps).map(str.encode)
    | st.binary(max_size=30)
)
def test_any_experiment_file_gives_an_error_or_reads_back_the_same(content):
    try:
        experiment = loaded(content)
    except InputError:
        return
    assert loaded(to_toml(experiment).encode()) == experiment


NAMES = st.lists(st.text(min_size=1, max_size=4), min_size=2, max_size=3, unique=True)


@given(
    st.text(max_size=20),
    NAMES,
    st.floats(0, 1e7),
    st.dictionaries(st.text(min_size=1), st.floats(-1e9, 1e9), max_size=2),
)
def test_users_text_and_numbers_read_back_the_same(description, names, alpha, parameters):
    keys = {"description": description, "agents": names, "communities": names, "parameters": parameters}
    try:
        experiment = rsa_jax.load("arbitrariness", **keys, grid={"alpha": [alpha]})
    except InputError:
        return
    assert loaded(to_toml(experiment).encode()) == experiment


def test_an_unset_value_can_be_swept_and_stored():
    experiment = with_grid(rsa_jax.load("community"), {"effort": [None, 64]})
    assert expand(loaded(to_toml(experiment).encode())).levels == {"effort": [None, 64]}
