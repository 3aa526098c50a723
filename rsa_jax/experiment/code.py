"""Users' own functions, which an experiment names as `module:function`."""

import hashlib
import importlib
import inspect
import marshal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rsa_jax.errors import InputError
from rsa_jax.experiment.schema import DOORS, Experiment, is_code


def reference(value: Any) -> Any:
    """A function's `module:function`; any other value as it is."""
    if not callable(value):
        return value
    named = value if hasattr(value, "__qualname__") else getattr(value, "func", type(value))
    return f"{named.__module__}:{named.__qualname__}"


def functions(experiment: Experiment) -> list[Any]:
    """Every function, or name of one, that the experiment uses or sweeps."""
    values = [getattr(experiment, name) for name in DOORS] + list(experiment.measures)
    values += [value for name in DOORS for value in experiment.grid.get(name, ())]
    return [value for value in values if is_code(value)]


def resolve(value: Any, folder: str | None) -> Callable[..., Any]:
    """Import a named function, looking in `folder`, then in the current one, then as Python does."""
    if callable(value):
        return value
    module_name, _, name = value.partition(":")
    added = [folder or ".", str(Path.cwd())]
    sys.path[:0] = added
    try:
        importlib.invalidate_caches()
        found: Any = importlib.import_module(module_name)
        for part in name.split("."):
            found = getattr(found, part)
    except Exception as error:
        raise InputError(f"cannot load {value!r}: {type(error).__name__}: {error}") from error
    finally:
        for entry in added:
            sys.path.remove(entry)
    if not callable(found):
        raise InputError(f"{value!r} is not a function")
    return found


def with_functions(experiment: Experiment) -> Experiment:
    """The experiment with every named function imported."""

    def load(value: Any) -> Any:
        return resolve(value, experiment.code_folder) if is_code(value) else value

    loaded = {name: load(getattr(experiment, name)) for name in DOORS}
    return experiment.model_copy(update=loaded | {"measures": tuple(map(load, experiment.measures))})


def fingerprint(experiment: Experiment) -> str:
    """A hash of the users' code: each function's whole file, or its bytecode where it has no file."""
    digest = hashlib.sha256()
    for value in functions(experiment):
        function = resolve(value, experiment.code_folder)
        digest.update(repr(getattr(function, "keywords", "")).encode())
        function = inspect.unwrap(getattr(function, "func", function))
        file = getattr(inspect.getmodule(function), "__file__", None)
        if file and Path(file).is_file():
            digest.update(Path(file).read_bytes())
        elif hasattr(function, "__code__"):
            digest.update(marshal.dumps(function.__code__.replace(co_filename="", co_firstlineno=1), 2))
    return digest.hexdigest()
