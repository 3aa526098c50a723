"""Private copies of users' functions, with the globals, closures and helper modules that they read.

JAX remembers how it converted a NumPy array, by the array's identity. It would therefore miss a later
change to the array, and fail if the precision has changed. A copy for each call and precision avoids both.
"""

import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import FunctionType, SimpleNamespace
from typing import Any, Self

import cloudpickle
import jax
import numpy as np

from rsa_jax.experiment.imports import is_users

#: cloudpickle has one registry of modules for all threads.
_REGISTRY = threading.RLock()
_SWAPPING = threading.RLock()


@dataclass(frozen=True)
class Snapshot:
    """A user's function as it was at one moment. Two are equal if their checksums are, and share kernels."""

    pickled: bytes = field(compare=False, repr=False)
    #: What the copies share with the original.
    shared: list[Any] = field(compare=False, repr=False)
    #: Of what the function computes.
    checksum: str = ""
    #: By whether float64 is on.
    _copies: dict[bool, Callable[..., Any]] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        file = io.BytesIO()
        pickler = _Pickler(file)
        try:
            with users_modules_by_value():
                pickler.dump(function)
        except (TypeError, ValueError, AttributeError, pickle.PicklingError, RecursionError):
            # One that holds an open file or the like cannot be copied, and is used as it is.
            return cls(b"", [function])
        return cls(file.getvalue(), pickler.shared)

    def __call__(self, *arguments: Any) -> Any:
        precise = jax.enable_x64.value
        if precise not in self._copies:
            copy = _Unpickler(self.pickled, self.shared).load() if self.pickled else self.shared[0]
            self._copies[precise] = copy
        return self.guarded(self._copies[precise], *arguments)

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call code that may reach the user's own globals, through a method of a shared class."""
        with _SWAPPING, _arrays_as_views(self._shared_globals):
            return function(*arguments)

    @cached_property
    def _shared_globals(self) -> list[dict[str, Any]]:
        members = [member for each in self.shared if isinstance(each, type) for member in _members(each)]
        functions = [each for each in (*members, *self.shared) if isinstance(each, FunctionType)]
        own = [each.__globals__ for each in functions if _is_users_function(each)]
        return list({id(namespace): namespace for namespace in own}.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pickled, self.shared, self.checksum)


class AgentSnapshot(Snapshot):
    """Of a function that returns an agent, whose methods are the user's code too."""

    def __call__(self, *arguments: Any) -> Any:
        agent = super().__call__(*arguments)
        names = "start", "speak", "listen", "observe"
        return SimpleNamespace(**{name: partial(self.guarded, getattr(agent, name)) for name in names})


@contextmanager
def users_modules_by_value() -> Iterator[None]:
    """Within this, cloudpickle stores the content of the user's modules, and not only their names."""
    with _REGISTRY:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [
            module
            for name, module in list(sys.modules.items())
            if is_users(module) and module.__name__ == name and name not in registered
        ]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    """Classes are shared, since cloudpickle's copy of one would write over the original."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, type | jax.Array):
            return None
        self.shared.append(value)
        return len(self.shared) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self.shared = shared

    def persistent_load(self, place: int) -> Any:
        return self.shared[place]


def _members(cls: type) -> list[Any]:
    return [member for each in cls.__mro__ for member in vars(each).values()]


def _is_users_function(function: FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return module is None or function.__module__ == "__main__" or is_users(module)


@contextmanager
def _arrays_as_views(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Within this, each array is a new view of itself, which JAX has never converted."""
    swaps = [
        (namespace, name, value, value.view())
        for namespace in namespaces
        for name, value in list(namespace.items())
        if type(value) is np.ndarray
    ]
    for namespace, name, _, view in swaps:
        namespace[name] = view
    try:
        yield
    finally:
        for namespace, name, array, view in swaps:
            if namespace.get(name) is view:
                namespace[name] = array
