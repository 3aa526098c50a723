"""Reading a user's text file."""

from os import PathLike
from pathlib import Path

from rsa_jax.errors import InputError


def read_text(path: str | PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
