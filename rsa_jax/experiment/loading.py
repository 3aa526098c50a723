"""Reading an experiment from a preset or a TOML file, changing it, and writing it back."""

import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.checks import REINFORCEMENT_PARAMETERS, applies, check
from rsa_jax.experiment.code import functions, reference, references
from rsa_jax.experiment.kinds import MEMBERS, as_kind
from rsa_jax.experiment.lexicons import BY_NAME, IMPLIED_PRIORS, embed_lexicons, order_by_name
from rsa_jax.experiment.networks import embed_network
from rsa_jax.experiment.schema import NESTED, Experiment, Origin, plain_key
from rsa_jax.text import read_text, shown

PRESETS = Path(__file__).with_name("presets")
#: The version of experiment files and output folders that this package writes.
FORMAT = 2
SECTIONS = {
    "objects": "What there is to say",
    "meanings": "Lexicons and their prior",
    "agent": "How agents choose and learn",
    "agents": "The game",
    "measures": "Running",
}
TABLES = ("edges", "design", "parameters", "vary", "kinds", "changes", "grid")
#: TOML has no None, so in a grid or a change this text leaves a key unset.
UNSET = "unset"
#: TOML's parser needs time and memory that grow with the square of a key's parts.
LONG_KEY = re.compile(r"(?:^|[{,])(?:[^.=,{\n]*+\.){256}", re.MULTILINE)


def presets() -> dict[str, str]:
    """Each preset's name and description."""
    files = sorted(PRESETS.glob("*.toml"), key=lambda file: file.stem)
    return {file.stem: read_toml(file)["description"] for file in files}


def load(source: str | Path | Experiment, /, **changes: Any) -> Experiment:
    """A preset, a TOML file or another experiment, with any keys changed."""
    if isinstance(source, Experiment):
        values, rows, origin = dict(source), None, source._origin
    else:
        path = _locate(source)
        origin = Origin(path.resolve())
        values = {"name": path.stem} | read_toml(path)
        values.pop("provenance", None)
        rows = embed_network(values, dict(values), path.parent)
        embed_lexicons(values, dict(values), path.parent)
        order_by_name(values)
        _find_code(values, path.parent)
    changes = {name: unless_unset(name, _plain_or_labelled(name, value)) for name, value in changes.items()}
    check_value(changes)
    apply_changes(values, changes)
    embed_lexicons(values, _without(changes, values["parameters"]), Path())
    order_by_name(values)
    experiment = build(values, embed_network(values, changes, Path()) or rows)
    experiment._origin = origin
    if not experiment.grid:
        for name, value in changes.items():
            if value is not None and not applies(experiment, name):
                raise InputError(f"{name} has no effect in this experiment")
    return experiment


def unless_unset(name: str, value: Any) -> Any:
    field = Experiment.model_fields.get(name)
    return None if isinstance(value, str) and value == UNSET and field and field.default is None else value


def _without(changes: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name, value in changes.items() if name not in names}


def check_value(value: Any, depth: int = 0) -> None:
    """Refuse what Python could not even print in an error message."""
    limits.NESTING.check(depth)
    if isinstance(value, int) and abs(value) >= 10**limits.DIGITS.most:
        limits.DIGITS.check(1 + int(math.log10(abs(value))))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            if not isinstance(each, float | str):
                check_value(each, depth + 1)


def plain(value: Any) -> Any:
    """NumPy and JAX values as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _plain_or_labelled(name: str, value: Any) -> Any:
    """A Series of a value for each word, object or sense keeps its labels."""
    is_labelled = hasattr(value, "to_dict") and getattr(value, "ndim", 0) == 1
    if is_labelled and name in BY_NAME and list(value.index) != list(range(len(value))):
        return {str(label): plain(each) for label, each in value.items()}
    return plain(value)


def apply_changes(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Set keys and users' parameters by their flat names. A name that is set is no longer swept."""
    own = changes.get("parameters", values.get("parameters"))
    keys = _without(changes, own if isinstance(own, dict) else ())
    values.update({name: value for name, value in keys.items() if name in Experiment.model_fields})
    for table in ("parameters", "grid", "vary", *NESTED):
        if not isinstance(values.get(table, {}), dict):
            raise InputError(f"{table} must be a table")
    for name, value in keys.items():
        if plain_key(name) != name:
            _set_nested(values, name, value)
    for table in values.keys() & set(NESTED):
        if not all(isinstance(own, Mapping) for own in values[table].values()):
            raise InputError(f"{table} must hold named tables, such as [{table}.NAME]")
        values[table] = {
            title: {name: _as_list(each) for name, each in own.items()}
            for title, own in values[table].items()
        }
    parameters = {name: plain(value) for name, value in values.get("parameters", {}).items()}
    if any(own.get("agent") == "reinforcement" for own in (values, *values.get("kinds", {}).values())):
        parameters = REINFORCEMENT_PARAMETERS | parameters
    for name, value in changes.items():
        if name in parameters:
            parameters[name] = value
        elif name not in Experiment.model_fields and plain_key(name) == name:
            raise unknown("key", name, [*Experiment.model_fields, *parameters])
        if name in values.get("vary", {}) and "vary" not in changes:
            raise InputError(f"{name} is set for each agent in [vary]; change it there")
    values["parameters"] = parameters
    if "grid" not in changes:
        values["grid"] = {name: each for name, each in values.get("grid", {}).items() if name not in changes}


def _set_nested(values: dict[str, Any], name: str, value: Any) -> None:
    """A kind's `agents` and `share` say one thing, so each replaces the other."""
    table, title, key = name.split(".", 2)
    own = values.get(table, {}).get(title, {})
    kept = _without(own if isinstance(own, Mapping) else {}, MEMBERS if key in MEMBERS else ())
    values[table] = {**values.get(table, {}), title: kept | {key: value}}


def _as_list(value: Any) -> Any:
    """As TOML would give it, so that a stored experiment equals its original."""
    return list(value) if isinstance(value, tuple | range) else plain(value)


def build(values: Mapping[str, Any], design_rows: list[str] | None = None) -> Experiment:
    try:
        experiment = Experiment(**values)
    except ValidationError as error:
        raise _one_line(error, values) from None
    check(experiment, design_rows)
    for name in experiment.kinds:
        alone: dict[str, Any] = {"kinds": {}, "changes": {}, "record": (), "unknown_from": None, "vary": {}}
        try:
            build(dict(as_kind(experiment, name)) | alone)
        except InputError as error:
            raise InputError(f"kinds.{name}: {error}") from None
    return experiment


def parse_value(text: str) -> Any:
    """A value typed on a command line or in a cell: TOML where it can be, else a number, else text."""
    text = text.strip()
    try:
        return _parse_toml(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        pass
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        values = _parse_toml(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not values:
        raise InputError(f"{path} sets no keys; start from `rsa-jax show PRESET`")
    provenance = values.get("provenance", {})
    if not isinstance(provenance, dict) or provenance.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} is not in format {FORMAT} or earlier, which this rsa_jax reads; upgrade rsa_jax"
        )
    if provenance.get("format") == 1 and values.get("topology") != "design":
        values.setdefault("first_speaker", "lower")  # It was the only rule.
    return values


def _parse_toml(text: str) -> dict[str, Any]:
    too_deep = InputError(f"a value or key is nested more deeply than the limit of {limits.NESTING.most}")
    if LONG_KEY.search(text):
        raise too_deep
    try:
        values = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise InputError(f"a number has more digits than the limit of {limits.DIGITS.most}") from None
    check_value(values)
    return values


def to_toml(experiment: Experiment, provenance: Mapping[str, Any] | None = None) -> str:
    """The whole experiment, a comment on each key. Keys that are unset are commented out."""
    values = {name: _writable(value) for name, value in experiment}
    values["grid"] = {name: _writable(grid_labels(axis)) for name, axis in experiment.grid.items()}
    lines = []
    for name, field in Experiment.model_fields.items():
        if name in SECTIONS:
            lines += ["", f"# {SECTIONS[name]}"]
        if name in TABLES or (not applies(experiment, name) and getattr(experiment, name) == field.default):
            continue
        if name in IMPLIED_PRIORS and values[name]:
            lines += [f"# {field.description}", f"{name} = {_row_by_row(values[name])}"]
            continue
        line = f"# {name} =" if values[name] is None else f"{name} = {_inline(values[name])}"
        lines.append(f"{line:<32}  # {field.description}")
    tables = {name: values[name] for name in TABLES if values[name]}
    if provenance:
        tables["provenance"] = dict(provenance)
    return "\n".join(lines) + "\n" + ("\n" + tomli_w.dumps(tables) if tables else "")


def grid_labels(values: Iterable[Any]) -> list[Any]:
    """A grid's values as files and tables give them, each different from the others."""
    return [UNSET if value is None else value for value in references(values)]


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def _row_by_row(rows: list[Any], indent: str = "") -> str:
    if not isinstance(rows[0], list):
        return _inline(rows)
    inner = indent + "    "
    return "[\n" + "".join(f"{inner}{_row_by_row(row, inner)},\n" for row in rows) + indent + "]"


def _writable(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, dict):
        return {name: _writable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_writable(each) for each in value]
    return reference(value)


def _locate(source: str | Path) -> Path:
    names = sorted(file.stem for file in PRESETS.glob("*.toml"))
    if source in names:
        return PRESETS / f"{source}.toml"
    path = Path(source)
    for file in (path / "experiment.toml", path):
        if os.path.isfile(file):  # Unlike Path's, this takes a name that is too long for a missing file.
            return file
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"no such experiment file: {path}")
    raise unknown("preset", str(source), names)


def _find_code(values: dict[str, Any], folder: Path) -> None:
    """Remember the file's folder if its modules lie there, so that a stored copy finds them too."""
    if isinstance(values.get("code_folder"), str):
        values["code_folder"] = str((folder / values["code_folder"]).resolve())
        return
    try:
        named = functions(Experiment(**values))
    except ValidationError:
        return
    modules = {name.partition(":")[0].partition(".")[0] for name in named}
    if any((folder / f"{module}.py").is_file() or (folder / module).is_dir() for module in modules):
        values["code_folder"] = str(folder.resolve())


def _one_line(error: ValidationError, values: Mapping[str, Any]) -> InputError:
    problems = error.errors()
    for problem in problems:
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            return unknown("key", problem["loc"][0], Experiment.model_fields)
    name = str(problems[0]["loc"][0])
    own = [problem for problem in problems if problem["loc"][0] == name]
    # A union fails once for each member; a broken limit says more than a wrong type.
    telling = [each for each in own if not each["type"].endswith("_type")] or own
    problem = telling[0]
    if name in TABLES and len(problem["loc"]) > 1:
        where = ".".join(str(part) for part in problem["loc"][:3] if "[" not in str(part) and part != "float")
        if problem["loc"][2:] == ("[key]",) and problem["type"] == "string_pattern_mismatch":
            return InputError(
                f"{name}: write the name {shown(problem['input'])} with letters, digits, - and _"
            )
        return InputError(f"{where} = {shown(problem['input'])}: {problem['msg'].lower()}")
    reason = problem["msg"].replace("Input should", "should").replace("Tuple", "the list")
    if problem["type"] == "string_pattern_mismatch":
        reason = "should be a name without spaces" if "S+" in reason else "should be module:function"
    return InputError(
        f"{name} = {shown(values[name])}: {reason} ({Experiment.model_fields[name].description})"
    )
