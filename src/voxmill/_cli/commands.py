"""The commands. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from voxmill._cli import audit, identify, stores
from voxmill._version import __version__

app = typer.Typer(
    help="Turn a speech corpus into training batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"voxmill {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Where to put the corpus and its store.")
    ] = Path("voxmill-demo"),
) -> None:
    """Prepare a small corpus, load an epoch from it, and audit it."""
    from voxmill._cli.demo import run_demo

    run_demo(folder)


for name, command in stores.COMMANDS.items():
    app.command(name)(command)
app.command()(audit.audit)
app.command()(identify.identify)


@app.command()
def recipes(
    name: Annotated[str | None, typer.Argument(help="A name, a TOML file or a store.")] = None,
    other: Annotated[str | None, typer.Argument(help="Another, to compare it with.")] = None,
) -> None:
    """List the built-in recipes, print one, or compare two."""
    from voxmill._cli import output

    if name is None:
        output.print_recipe_list()
    elif other is None:
        print(output.find_recipe(name).to_toml(), end="")
    else:
        output.print_differences(name, other)


@app.command()
def export(
    store: str,
    dest: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    to: Annotated[
        str,
        typer.Option(
            metavar="FORMAT",
            help="lhotse, kaldi, parquet, fastpitch, tensorflow-tts, nemo, deepspeech or icefall.",
        ),
    ],
) -> None:
    """Write a store as the files that another tool reads."""
    from voxmill._exchange.exporting import export_with_advice
    from voxmill._store.store import describe_size, open_store

    opened = open_store(store)
    advice = export_with_advice(opened, dest, to, progress=True)
    print(f"Exported {describe_size(opened).partition(', ')[0]} to {dest}.\n{advice}")
