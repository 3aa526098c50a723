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
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
import jax
import numpy as np

from rsa_jax.experiment.imports import is_users

#: cloudpickle has one registry of modules for all threads.
_REGISTRY = threading.RLock()
_SWAPPING = threading.RLock()


class Snapshot:
    """A user's function as it was at one moment. Two are equal if their checksums are, and share kernels."""

    def __init__(self, function: Callable[..., Any]) -> None:
        file = io.BytesIO()
        pickler = _Pickler(file)
        try:
            with users_modules_by_value():
                pickler.dump(function)
            self._pickled, self._shared = file.getvalue(), pickler.shared
        except (TypeError, ValueError, AttributeError, pickle.PicklingError, RecursionError):
            # One that holds an open file or the like cannot be copied, and is used as it is.
            self._pickled, self._shared = b"", [function]
        #: Of what the function computes.
        self.checksum = ""
        #: By whether float64 is on.
        self._copies: dict[bool, Callable[..., Any]] = {}
        self._namespaces: list[dict[Any, Any]] | None = None

    def identified(self, checksum: str) -> "Snapshot":
        """The snapshot with this checksum. One that a cached kernel holds takes on this one's content.

        That kernel may be traced again, and the objects that the older one shares may have changed since.
        """
        self.checksum = checksum
        known = _identified.setdefault(checksum, self)
        vars(known).update(vars(self))
        return known

    def __call__(self, *arguments: Any) -> Any:
        precise = jax.enable_x64.value
        if precise not in self._copies:
            copy = _Unpickler(self._pickled, self._shared).load() if self._pickled else self._shared[0]
            self._copies[precise] = copy
        return self.guarded(self._copies[precise], *arguments)

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call code that may reach the user's own arrays, through a shared class or object."""
        if self._namespaces is None:
            self._namespaces = _namespaces(self._shared)
        with _SWAPPING, _arrays_as_views(self._namespaces):
            return function(*arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self.checksum == other.checksum

    def __hash__(self) -> int:
        return hash(self.checksum)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copies": {}, "_namespaces": None}


_identified: WeakValueDictionary[str, Snapshot] = WeakValueDictionary()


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
    """Classes and the user's own objects are shared, since their methods may depend on their identity."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.shared: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        is_object = type(value) is object or (_is_users(value) and not isinstance(value, FunctionType))
        if not (is_object or isinstance(value, type | jax.Array)):
            return None
        self.shared.append(value)
        return len(self.shared) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self.shared = shared

    def persistent_load(self, place: int) -> Any:
        return self.shared[place]


def _is_users(value: Any) -> bool:
    """Whether the user wrote this function or class, or this object's class."""
    name = (value if isinstance(value, type | FunctionType) else type(value)).__module__
    return name not in sys.modules or name == "__main__" or is_users(sys.modules[name])


def _namespaces(shared: list[Any]) -> list[dict[Any, Any]]:
    """The dicts in which shared classes and objects may find arrays: their attributes and their globals."""
    namespaces, seen, waiting = {}, set(), list(shared)
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            namespaces[id(value)] = value
            waiting += value.values()
        elif not _is_users(value):
            continue
        elif isinstance(value, FunctionType):
            namespaces[id(value.__globals__)] = value.__globals__
        elif isinstance(value, type):
            waiting += [member for each in value.__mro__ for member in vars(each).values()]
        else:
            waiting += [type(value), getattr(value, "__dict__", None)]
    return list(namespaces.values())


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
