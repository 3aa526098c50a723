"""Private copies of users' functions, with the globals, closures and helper modules that they read.

JAX remembers how it converted a NumPy array, by the array's identity. It would therefore miss a later
change to the array, and fail if the precision has changed. A copy for each call and precision avoids both.
"""

import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Self

import cloudpickle
import jax
import numpy as np

from rsa_jax.experiment.code import is_users

#: cloudpickle has one registry of modules for all threads.
_REGISTRY = threading.RLock()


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
            self._copies[precise] = (
                _Unpickler(self.pickled, self.shared).load() if self.pickled else self.shared[0]
            )
        return self._copies[precise](*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.pickled, self.shared, self.checksum)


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
        if isinstance(value, _Shared):
            value = value.original
        elif not isinstance(value, type | jax.Array) or _is_users_rule(value):
            return None
        self.shared.append(value)
        return len(self.shared) - 1

    def reducer_override(self, value: Any) -> Any:
        if not _is_users_rule(value):
            return super().reducer_override(value)
        # A subclass takes copies of the arrays and methods. One that calls `super()` must stay where it is.
        members = {
            name: member
            for name, member in vars(value).items()
            if isinstance(member, np.ndarray) or (isinstance(member, FunctionType) and not member.__closure__)
        }
        members.pop("__getnewargs__", None)
        return _subclass, (_Shared(value),), members, None, None, _set_members


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self.shared = shared

    def persistent_load(self, place: int) -> Any:
        return self.shared[place]


@dataclass
class _Shared:
    original: type


def _is_users_rule(value: Any) -> bool:
    """Whether this is a class of the user's whose instances are agents or functions."""
    if not isinstance(value, type) or not {"speak", "__call__"} & vars(value).keys():
        return False
    module = sys.modules.get(value.__module__)
    return module is None or value.__module__ == "__main__" or is_users(module)


def _subclass(original: type) -> type:
    return type(original)(original.__name__, (original,), {"__module__": original.__module__})


def _set_members(subclass: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(subclass, name, member)
