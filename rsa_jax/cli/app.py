"""The commands, and the one place where errors become a line and an exit status."""

import sys

import typer

from rsa_jax.cli import simulation
from rsa_jax.cli.analyze import analyze
from rsa_jax.cli.compare import compare
from rsa_jax.cli.fit import fit
from rsa_jax.cli.plot import plot
from rsa_jax.cli.predict import predict
from rsa_jax.errors import InputError, RsaJaxError

app = typer.Typer(
    help="Simulate how linguistic conventions form.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("list")(simulation.list_presets)
for command in (simulation.show, simulation.run, simulation.sweep, predict, plot, analyze, fit, compare):
    app.command()(command)


def main() -> None:
    # `show` writes TOML, which is UTF-8 in any locale.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="rsa-jax")
    except RsaJaxError as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
