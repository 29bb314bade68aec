"""The commands that make, describe and look after stores."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from voxmill._base.errors import DataError, UsageError
from voxmill._cli.options import (
    Changes,
    Jobs,
    Json,
    Layout,
    Root,
    RunCommands,
    Strict,
    parse_setting,
)
from voxmill._cli.parsing import Argument, Option


def prepare(
    paths: Annotated[
        list[str],
        Argument(
            metavar="CORPUS... STORE",
            help="A folder or a list of clips, or several; then a new folder or a store. "
            "Any may be a URL, such as s3://bucket/name.",
        ),
    ],
    recipe: Annotated[
        str, Option(metavar="NAME|FILE", help="A built-in recipe, a TOML file or a store.")
    ],
    changes: Changes = None,
    layout: Layout = None,
    root: Root = None,
    run_commands: RunCommands = False,
    jobs: Jobs = None,
    exclude: Annotated[
        str | None,
        Option(metavar="FILE", help="Leave out these ids, as `audit --save` lists them."),
    ] = None,
    part: Annotated[
        str | None,
        Option(metavar="I/N", help="Do one part, from 1. A last run without it joins them."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Compute on a Ray cluster, or `auto`.")
    ] = None,
    isolate: Annotated[
        bool, Option("--isolate", help="Compute in child processes, as after a crash.")
    ] = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Compute a corpus's features into a store.

    A second run computes only what has changed. Bad utterances are skipped and reported.
    """
    from voxmill._cli import output
    from voxmill._preparation.prepare import Options, prepare_with_report
    from voxmill._recipes.recipe import recipe as load_recipe
    from voxmill._storage.paths import as_path
    from voxmill._store.manifest import is_store

    *corpus, store = map(as_path, paths)
    if not corpus or any(map(is_store, corpus)):
        raise UsageError("Name the corpus and then the store: voxmill prepare CORPUS STORE ...")
    chosen = load_recipe(output.find_recipe(recipe), dict(map(parse_setting, changes or [])))
    reading = {"layout": layout, "root": root, "run_commands": run_commands}
    options = Options(jobs, strict, True, exclude or (), _parse_part(part), ray, isolate)
    output.run_and_report(
        lambda: prepare_with_report(corpus, store, chosen, reading, options), store, as_json=json
    )


def _parse_part(written: str | None) -> tuple[int, int] | None:
    if written is None:
        return None
    if not (numbers := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", written)):
        raise UsageError(f"--part is {written!r}. Write the first of 8 parts as --part 1/8.")
    return int(numbers[1]), int(numbers[2])


def import_(
    source: Annotated[
        Path,
        Argument(help="A TensorFlowTTS dump folder, or icefall's archive or its folder."),
    ],
    store: Annotated[str, Argument(help="A new folder or a store.")],
    changes: Changes = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Make a store from another pipeline's prepared files.

    Use --set for settings that the files do not record, such as audio.rate.
    """
    from voxmill._cli import output
    from voxmill._exchange.importing import import_with_report
    from voxmill._storage.paths import as_path

    overrides = dict(map(parse_setting, changes or []))
    folder = as_path(store)
    output.run_and_report(
        lambda: import_with_report(source, folder, overrides, strict, True), folder, as_json=json
    )


def info(
    path: Annotated[str, Argument(metavar="CORPUS|STORE")],
    layout: Layout = None,
    root: Root = None,
    run_commands: RunCommands = False,
    json: Json = False,
) -> None:
    """Describe a corpus or a store."""
    from voxmill._cli import output
    from voxmill._storage.paths import as_path
    from voxmill._store.manifest import is_store
    from voxmill._store.store import open_store

    store = open_store(path) if is_store(as_path(path)) else None
    if store is not None:
        facts = output.describe_store(store)
    else:
        from voxmill._corpus import read_corpus
        from voxmill._corpus.survey import survey

        corpus = read_corpus(
            path, layout=layout, root=root, run_commands=run_commands, allow_unreadable=True
        )
        facts = survey(corpus)
    if json:
        output.print_json(facts)
    else:
        output.print_facts(facts, store)


def verify(store: str, json: Json = False) -> None:
    """Check every file of a store against its checksum.

    The exit status is 1 if any is damaged. The next `prepare` then repairs it.
    """
    from voxmill._cli import output
    from voxmill._store.verification import verify as verify_store

    found = verify_store(store)
    if json:
        output.print_json({"ok": found.ok, **asdict(found)})
    else:
        output.print_verification(store, found)
    if not found.ok:
        raise DataError(f"{store} is damaged. Run `voxmill prepare` again to repair it.")


def clean(
    store: str,
    keep_days: Annotated[
        float | None,
        Option(metavar="N", help="Keep replaced versions and uncommitted work for N days."),
    ] = None,
    json: Json = False,
) -> None:
    """Get back the space of a store's previous versions.

    A version that a process has open is kept.
    """
    from voxmill._cli import output
    from voxmill._store.cleaning import clean as clean_store

    done = clean_store(store, keep_days=keep_days)
    if json:
        output.print_json(asdict(done))
    else:
        output.print_cleaning(store, done)
