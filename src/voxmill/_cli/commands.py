"""The commands. Each imports what it needs, so that `--help` is quick."""

from typing import Annotated

from voxmill._cli import audit, identify, stores
from voxmill._cli.parsing import Argument, Command, Option


def demo(
    folder: Annotated[
        str, Argument(metavar="DIR", help="Where to put the corpus and its store.")
    ] = "voxmill-demo",
) -> None:
    """Prepare a small corpus, load an epoch from it, and audit it."""
    from voxmill._cli.demo import run_demo
    from voxmill._storage.paths import local_path

    run_demo(local_path(folder, "The demo"))


def recipes(
    name: Annotated[str | None, Argument(help="A name, a TOML file or a store.")] = None,
    other: Annotated[str | None, Argument(help="Another, to compare it with.")] = None,
) -> None:
    """List the built-in recipes, print one, or compare two."""
    from voxmill._cli import output

    if name is None:
        output.print_recipe_list()
    elif other is None:
        print(output.find_recipe(name).to_toml(), end="")
    else:
        output.print_differences(name, other)


def export(
    store: str,
    dest: Annotated[str, Argument(help="A new or empty folder.")],
    to: Annotated[
        str,
        Option(
            metavar="FORMAT",
            help="lhotse, kaldi, parquet, fastpitch, tensorflow-tts, nemo, deepspeech or icefall.",
        ),
    ],
) -> None:
    """Write a store as the files that another tool reads."""
    from voxmill._exchange.exporting import export_with_advice
    from voxmill._storage.paths import as_path
    from voxmill._store.store import describe_size, open_store

    opened = open_store(store)
    advice = export_with_advice(opened, as_path(dest), to, progress=True)
    print(f"Exported {describe_size(opened).partition(', ')[0]} to {dest}.\n{advice}")


COMMANDS: dict[str, Command] = {
    "demo": demo,
    "prepare": stores.prepare,
    "info": stores.info,
    "audit": audit.audit,
    "identify": identify.identify,
    "recipes": recipes,
    "verify": stores.verify,
    "clean": stores.clean,
    "import": stores.import_,
    "export": export,
}
