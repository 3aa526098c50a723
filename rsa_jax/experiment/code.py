"""Users' own functions: naming them as `module:function`, and importing those that a file names."""

import hashlib
import importlib
import inspect
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from rsa_jax.errors import InputError
from rsa_jax.experiment.schema import FUNCTION_KEYS, Experiment, is_code

STANDARD_LIBRARY = sysconfig.get_path("stdlib")
#: These are never a user's own, even where they are installed from a checkout.
LIBRARIES = ("rsa_jax", "jax", "jaxlib", "numpy", "numpyro")
#: Python has one path and one table of modules for all threads.
_IMPORTING = threading.RLock()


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
    folders: list[str]

    def __call__(self, *arguments: Any) -> Any:
        with _IMPORTING, _fresh_imports(self.folders, []):
            return self.func(*arguments)


def functions(experiment: Experiment) -> list[Any]:
    """Every function, or name of one, that the experiment uses or sweeps."""
    values = [getattr(experiment, name) for name in FUNCTION_KEYS] + list(experiment.measures)
    values += [value for name in FUNCTION_KEYS for value in experiment.grid.get(name, ())]
    return [value for value in values if is_code(value)]


def import_user_code(experiment: Experiment) -> UserCode:
    """Import the named functions as their files are now, from `code_folder`, the current one or the path."""
    given = functions(experiment)
    names = list(dict.fromkeys(each for each in given if isinstance(each, str)))
    folders = [str(Path(each).resolve()) for each in (experiment.code_folder or ".", ".")] if names else []
    if names:
        importlib.invalidate_caches()
    with _IMPORTING, _fresh_imports(folders, names) as imported:
        by_name: dict[str, Callable[..., Any]] = {name: _Named(_resolve(name), folders) for name in names}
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


def is_users(module: object) -> bool:
    """Whether a module is a Python file of the user's own, rather than of an installed package."""
    file = inspect.getattr_static(module, "__file__", None) if isinstance(module, ModuleType) else None
    return (
        isinstance(file, str)
        and file.endswith(".py")
        and not (file.startswith(STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file)
        and getattr(module, "__name__", "").partition(".")[0] not in LIBRARIES
    )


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


@contextmanager
def _fresh_imports(folders: list[str], names: list[str]) -> Iterator[list[ModuleType]]:
    """Import from `folders` first, and then forget those modules, so that the next call sees any edit.

    Gives the list that will hold them. Modules that the user has imported stay as Python has them.
    """
    imported: list[ModuleType] = []
    if not folders:
        yield imported
        return
    packages = {name.partition(":")[0].partition(".")[0] for name in names}
    shadowed = {package for package in packages if _is_another_file(package, folders)}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in shadowed}
    before, wrote_no_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path[:0] = folders
    # Bytecode goes by its source's size and second, and so can hide a quick edit.
    sys.dont_write_bytecode = True
    try:
        yield imported
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        for folder in folders:
            sys.path.remove(folder)
        new = sorted(sys.modules.keys() - before)
        own = {name.partition(".")[0] for name in new if is_users(sys.modules[name])} - before
        local = {package for package in own if PathFinder.find_spec(package, folders)}
        imported += [sys.modules.pop(name) for name in new if name.partition(".")[0] in local]
        sys.modules.update(hidden)


def _is_another_file(package: str, folders: list[str]) -> bool:
    """Whether Python has a user's module of this name from elsewhere, such as another study's folder."""
    loaded, wanted = sys.modules.get(package), PathFinder.find_spec(package, folders)
    if loaded is None or not is_users(loaded) or wanted is None or wanted.origin is None:
        return False
    return Path(wanted.origin).resolve() != Path(str(loaded.__file__)).resolve()
