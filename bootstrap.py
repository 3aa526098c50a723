"""Run one of the project's commands in .venv, setting that up first if need be.

python3 bootstrap.py rsa-jax run community
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
INSTALLED = ROOT / ".venv" / "installed.toml"
IS_TOO_OLD = "import sys; sys.exit(sys.version_info < (3, 15))"

if sys.version_info < (3, 15):  # noqa: UP036
    sys.exit("rsa_jax needs Python 3.15 or later")
if len(sys.argv) < 2:
    sys.exit(__doc__)
project = (ROOT / "pyproject.toml").read_bytes()
if not INSTALLED.exists() or INSTALLED.read_bytes() != project:
    # An environment keeps the Python that made it, whatever is installed into it later.
    if (PROGRAMS / "python").exists() and subprocess.call([PROGRAMS / "python", "-c", IS_TOO_OLD]):
        sys.exit(".venv has an older Python than 3.15; remove that folder, and run this again")
    print("Setting up .venv; this takes a minute or two, once.", file=sys.stderr)
    venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    if subprocess.call(
        [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[test]"]
    ):
        sys.exit("the installation failed; pip's message is above")
    INSTALLED.write_bytes(project)
sys.exit(subprocess.call([PROGRAMS / sys.argv[1], *sys.argv[2:]]))
