"""Importing a user's modules as their files are now, and leaving Python's own state as it was."""

import inspect
import sys
import sysconfig
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

STANDARD_LIBRARY = sysconfig.get_path("stdlib")
#: These are never a user's own, even where they are installed from a checkout.
LIBRARIES = ("rsa_jax", "jax", "jaxlib", "numpy", "numpyro")


def is_users(module: object) -> bool:
    """Whether a module is a Python file of the user's own, rather than of an installed package."""
    file = inspect.getattr_static(module, "__file__", None) if isinstance(module, ModuleType) else None
    return (
        isinstance(file, str)
        and file.endswith(".py")
        and not (file.startswith(STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file)
        and getattr(module, "__name__", "").partition(".")[0] not in LIBRARIES
    )


@contextmanager
def fresh_imports(folders: list[str], names: list[str]) -> Iterator[list[ModuleType]]:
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


#: Python has one path for all threads, so calls that overlap share one `fresh_imports`.
_calls: Counter[tuple[str, ...]] = Counter()
_scopes: dict[tuple[str, ...], ExitStack] = defaultdict(ExitStack)
_counting = threading.Lock()


@contextmanager
def importing_from(folders: tuple[str, ...]) -> Iterator[None]:
    with _counting:
        if not _calls[folders]:
            _scopes[folders].enter_context(fresh_imports(list(folders), []))
        _calls[folders] += 1
    try:
        yield
    finally:
        with _counting:
            _calls[folders] -= 1
            if not _calls[folders]:
                _scopes.pop(folders).close()


def _is_another_file(package: str, folders: list[str]) -> bool:
    """Whether Python has a user's module of this name from elsewhere, such as another study's folder."""
    loaded, wanted = sys.modules.get(package), PathFinder.find_spec(package, folders)
    if loaded is None or not is_users(loaded) or wanted is None or wanted.origin is None:
        return False
    return Path(wanted.origin).resolve() != Path(str(loaded.__file__)).resolve()
