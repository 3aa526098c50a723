"""The versions of the code that a result depends on."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

#: The packages whose version can change a number or a random draw.
PACKAGES = ("rsa_jax", "jax", "jaxlib", "numpyro", "numpy", "scipy", "networkx", "optax")


@cache
def package_versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES}


@cache
def source_checksum() -> str:
    """Tells apart two checkouts of rsa_jax that have the same version number."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parent.rglob("*.py"), key=Path.as_posix):
        digest.update(file.read_text(encoding="utf-8").encode())
    return digest.hexdigest()
