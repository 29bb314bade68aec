"""The commands that make, describe and look after stores."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from voxmill._cli.options import Changes, Json, Layout, Root, RunCommands, Strict, setting
from voxmill._io.errors import UsageError


def prepare(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="CORPUS... STORE",
            help="A folder or a list of clips, or several; then a new folder or a store.",
        ),
    ],
    recipe: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A built-in recipe, a TOML file or a store.")
    ],
    changes: Changes = None,
    layout: Layout = None,
    root: Root = None,
    run_commands: RunCommands = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Threads. By default, one for each core.")
    ] = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Compute a corpus's features into a store.

    A second run computes only what has changed. Bad utterances are skipped and reported.
    """
    from voxmill._cli import output
    from voxmill._preparation.prepare import prepare_with_report
    from voxmill._recipes.recipe import recipe as load_recipe
    from voxmill._store.manifest import is_store

    *corpus, store = paths
    if not corpus or any(map(is_store, corpus)):
        raise UsageError("Name the corpus and then the store: voxmill prepare CORPUS STORE ...")
    chosen = load_recipe(output.find_recipe(recipe), dict(map(setting, changes or [])))
    reading = {"layout": layout, "root": root, "run_commands": run_commands}
    options = {"jobs": jobs, "strict": strict, "progress": True}
    output.report_on(
        lambda: prepare_with_report(corpus, store, chosen, reading, **options),
        store,
        as_json=json,
    )


def import_(
    source: Annotated[
        Path,
        typer.Argument(help="A TensorFlowTTS dump folder, or icefall's archive or its folder."),
    ],
    store: Annotated[Path, typer.Argument(help="A new folder or a store.")],
    changes: Changes = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Make a store from another pipeline's prepared files.

    Use --set for settings that the files do not record, such as audio.rate.
    """
    from voxmill._cli import output
    from voxmill._exchange.importing import import_with_report

    overrides = dict(map(setting, changes or []))
    output.report_on(
        lambda: import_with_report(source, store, overrides, strict, True), store, as_json=json
    )


def info(
    path: Annotated[Path, typer.Argument(metavar="CORPUS|STORE")],
    layout: Layout = None,
    root: Root = None,
    run_commands: RunCommands = False,
    json: Json = False,
) -> None:
    """Describe a corpus or a store."""
    from voxmill._cli import output
    from voxmill._store.manifest import is_store
    from voxmill._store.store import open_store

    if is_store(path):
        facts = output.describe_store(open_store(path))
    else:
        from voxmill._corpus import read_corpus
        from voxmill._preparation.survey import survey

        facts = survey(read_corpus(path, layout=layout, root=root, run_commands=run_commands))
    (output.print_json if json else output.print_facts)(facts)


COMMANDS: dict[str, Callable[..., None]] = {"prepare": prepare, "info": info, "import": import_}
