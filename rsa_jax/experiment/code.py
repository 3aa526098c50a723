"""Users' own functions: naming them as `module:function`, and importing those that a file names."""

import hashlib
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from rsa_jax.errors import InputError
from rsa_jax.experiment.imports import fresh_imports, importing_from
from rsa_jax.experiment.schema import FUNCTION_KEYS, Experiment, is_code, plain_key


class UserCode(NamedTuple):
    #: Every function that the experiment uses or sweeps.
    functions: list[Callable[..., Any]]
    #: Those that it gives by name.
    by_name: dict[str, Callable[..., Any]]
    #: Of the files that hold the functions, and of the user's modules that were imported with them.
    checksum: str

    def inserted_in(self, experiment: Experiment) -> Experiment:
        """The experiment with each function in place of its name."""

        def function(value: Any) -> Any:
            return self.by_name.get(value, value) if isinstance(value, str) else value

        changes = {name: function(getattr(experiment, name)) for name in FUNCTION_KEYS}
        return experiment.model_copy(update=changes | {"measures": tuple(map(function, experiment.measures))})


@dataclass(frozen=True, eq=False)
class _Named:
    """A function that a file names. An import within it finds the same modules as one above it."""

    func: Callable[..., Any]
    folders: tuple[str, ...]

    def __call__(self, *arguments: Any) -> Any:
        with importing_from(self.folders):
            return self.func(*arguments)


def functions(experiment: Experiment) -> list[Any]:
    """Every function, or name of one, that the experiment uses or sweeps."""
    values = [getattr(experiment, name) for name in FUNCTION_KEYS] + list(experiment.measures)
    values += [value for name, value in experiment.nested().items() if plain_key(name) in FUNCTION_KEYS]
    values += [
        value for name, axis in experiment.grid.items() if plain_key(name) in FUNCTION_KEYS for value in axis
    ]
    return [value for value in values if is_code(value)]


def import_user_code(experiment: Experiment) -> UserCode:
    """Import the named functions as their files are now, from `code_folder`, the current one or the path."""
    given = functions(experiment)
    names = list(dict.fromkeys(each for each in given if isinstance(each, str)))
    folders = [str(Path(each).resolve()) for each in (experiment.code_folder or ".", ".")] if names else []
    if names:
        importlib.invalidate_caches()
    with fresh_imports(folders, names) as imported:
        by_name: dict[str, Callable[..., Any]] = {
            name: _Named(_resolve(name), tuple(folders)) for name in names
        }
    found = [by_name[value] if isinstance(value, str) else value for value in given]
    digest = hashlib.sha256()
    for module in [*imported, *(sys.modules.get(definition(each).__module__) for each in found)]:
        file = Path(getattr(module, "__file__", None) or "")
        digest.update(file.read_bytes() if file.is_file() else b"")
    return UserCode(found, by_name, digest.hexdigest())


def definition(function: Any) -> Any:
    """The function or class whose code a callable runs."""
    while isinstance(function, partial | _Named):
        function = function.func
    return function if hasattr(function, "__qualname__") else type(function)


def reference(value: Any) -> Any:
    """A function's `module:function`; any other value as it is.

    A name that would import something else, as a partial's would, gets a part in angle brackets.
    """
    if not callable(value):
        return value
    named = definition(value)
    name = f"{named.__module__}:{named.__qualname__}"
    module = sys.modules.get(named.__module__)
    found = reduce(lambda owner, part: getattr(owner, part, None), named.__qualname__.split("."), module)
    return name if found is value or "<" in name else f"{name}.<{type(value).__name__}>"


def references(values: Iterable[Any]) -> list[Any]:
    """Each value's `reference`. Different functions of one name are numbered, so that they stay apart."""
    values = list(values)
    names = {id(value): reference(value) for value in values if callable(value)}
    uses = Counter([*names.values(), *{value for value in values if isinstance(value, str)}])
    numbers: Counter[str] = Counter()
    for key, name in names.items():
        if uses[name] > 1:
            numbers[name] += 1
            names[key] = f"{name}.<{numbers[name]}>"
    return [names.get(id(value), value) for value in values]


def _resolve(name: str) -> Callable[..., Any]:
    if "<" in name:
        raise InputError(
            f"{name!r} stands for a function made in Python, which no file can name; pass it again"
        )
    module, _, attributes = name.partition(":")
    try:
        found = reduce(getattr, attributes.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise InputError(f"{name!r} is not a function")
    return found
