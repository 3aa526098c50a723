"""The errors that users are meant to read: one line that names the cause."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

#: The status of a setting that has numbers. Any other says why it has none.
OK = "ok"


class RsaJaxError(Exception):
    """Anything that the command line reports in one line, without a traceback."""


class InputError(RsaJaxError, ValueError):
    """A file, option or value that cannot be used."""


class ComputeError(RsaJaxError, RuntimeError):
    """A valid request that gave no trustworthy numbers."""


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """An error for a name that is not among `known`, with the nearest one or the choices."""
    names = [str(each) for each in known]
    # Agent 16 is no slip for agent 6.
    nearest = [] if str(name).isdecimal() else difflib.get_close_matches(str(name).lower(), names, n=1)
    listed = ", ".join(names[:16]) + (", ..." if len(names) > 16 else "")
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from: {listed}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Report a failure within a user's function as bad input."""
    try:
        yield
    except RsaJaxError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [""])[0]
        raise InputError(f"the {name} function failed: {type(error).__name__}: {cause}") from error
