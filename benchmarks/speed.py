"""Time rsa_jax through its command line and its Python API, beside tuned peers.

The folder gets timings.md, timings.csv and scaling.png. A job that is run again replaces its own rows there.
The exit status is 1 if a job fails or a peer disagrees, but not if a goal is missed.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path


def main() -> int:
    # The commands that are timed must find room on an accelerator beside this process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Imported here, since the NumPy peer's workers import this file and need none of it.
    from harness import figure, machine
    from harness.report import Report
    from harness.rows import Bench, Row
    from jobs import JOBS

    listing = "jobs:\n" + "\n".join(f"  {name:10} {job.__doc__}" for name, job in JOBS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="all of them by default")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"), help="default: %(default)s")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that the jobs run")
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with people's games at any depth: handTagged.csv adds a row to `corpora`, "
        "and allClicks.csv one of some minutes to `fitting`",
    )
    parser.add_argument("--seed", type=int, default=0, help="which experiments `draws` draws")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"no job is named {unknown[0]!r}; the jobs are {', '.join(JOBS)}")
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    try:
        report = Report(options.out, list(JOBS))
    except OSError as error:
        parser.error(f"cannot use {options.out}: {error.strerror}")
    described, failed = machine.describe(), []
    print(described, flush=True)

    def rows(name: str) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                yield from JOBS[name](Bench(options.quick, Path(scratch), options.data, options.seed))
            except Exception as error:  # The other jobs are still worth their time.
                traceback.print_exc()
                failed.append(name)
                yield Row("**Failed**", note=f"{type(error).__name__}: {str(error)[-300:]}")

    for name in dict.fromkeys(options.jobs or JOBS):
        start = time.perf_counter()
        for row in rows(name):
            print(report.add(name, row, options.quick, described), flush=True)
            if row.axis:
                figure.draw(report.table, options.out / "scaling.png")
        print(f"({name} took {time.perf_counter() - start:.0f} s)", flush=True)
    print(f"Wrote {report.markdown}" + (f"; failed: {', '.join(failed)}" if failed else ""))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
