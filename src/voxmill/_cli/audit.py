"""The command that audits a corpus or a store."""

import re
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from voxmill._cli.options import Changes, Jobs, Json, Layout, Root, RunCommands, setting
from voxmill._cli.parsing import Argument, Option
from voxmill._io.errors import UsageError, plural, printable
from voxmill._io.text import read_start

if TYPE_CHECKING:
    from voxmill._audit.result import Audit

_LISTED = 10  # findings of each check
_Checks = list[str] | None


def audit(
    source: Annotated[str, Argument(metavar="CORPUS|STORE")],
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page to look and listen.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the findings as CSV, to exclude.")
    ] = None,
    asr: Annotated[
        str | None,
        Option(metavar="MODEL", help="Check transcripts with a Hugging Face recogniser."),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="For a corpus, check its texts against a recipe."),
    ] = None,
    changes: Changes = None,
    only: Annotated[_Checks, Option(metavar="CHECK,...", help="Make only these checks.")] = None,
    skip: Annotated[_Checks, Option(metavar="CHECK,...", help="Leave these out.")] = None,
    layout: Layout = None,
    root: Root = None,
    run_commands: RunCommands = False,
    jobs: Jobs = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 on any finding.")] = False,
    json: Json = False,
) -> None:
    """Find what is wrong with a corpus or a store."""
    from voxmill._audit.auditing import audit as run_audit
    from voxmill._cli import output
    from voxmill._recipes.recipe import recipe as load_recipe

    if changes and recipe is None:
        raise UsageError("--set changes a recipe. Name one with --recipe.")
    _check_destination(html, "page", "<!doctype html")  # before the long work
    _check_destination(save, "list of findings", r'"?id\W+check')
    overrides = dict(map(setting, changes or []))
    result = run_audit(
        source,
        recipe=None if recipe is None else load_recipe(output.find_recipe(recipe), overrides),
        asr=asr,
        only=only or None,
        skip=skip or (),
        layout=layout,
        root=root,
        run_commands=run_commands,
        jobs=jobs,
    )
    if save:
        result.save(save)
    if html:
        result.save_html(html)
    if json:
        keys = ("utterances", "seconds", "findings", "notes", "skipped")
        output.print_json({key: getattr(result, key) for key in keys})
    else:
        print_audit(result)
        if html:
            print(f"Wrote the page {html}.")
        if save:
            advice = f" To leave those out, add --exclude {save} to `voxmill prepare`."
            print(f"Wrote the list {save}.{advice if result.ids else ''}")
    if strict and result.findings:
        raise SystemExit(1)


def _check_destination(path: Path | None, what: str, start: str) -> None:
    """Refuse to replace another kind of file, such as the corpus's own list."""
    if path is None:
        return
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise UsageError(f"Cannot write {path}. Name a file in a folder.")
    if path.exists() and not path.is_file():
        raise UsageError(f"Cannot write {path}, which is no ordinary file. Name a new one.")
    if path.exists() and path.stat().st_size and not re.match(start, read_start(path), re.I):
        raise UsageError(f"{path} exists, and is no {what}. Remove it, or name another file.")


def print_audit(result: "Audit") -> None:
    from voxmill._audit.result import describe_skipped
    from voxmill._cli.output import print_columns
    from voxmill._io.progress import format_duration

    for check, group in groupby(result.findings, lambda finding: finding["check"]):
        own = list(group)
        print(f"{check} ({len(own):,}). {own[0]['advice']}")
        print_columns(((each["id"], each["detail"]) for each in own[:_LISTED]), "  ")
        if len(own) > _LISTED:
            print(f"  and {len(own) - _LISTED:,} more, which --json, --save and --html list")
        print()
    for note in (*result.notes, *describe_skipped(result.skipped)):
        print(printable(note))
    flagged = len({finding["id"] for finding in result.findings})
    size = f"{plural(result.utterances, 'utterance')}, {format_duration(result.seconds)}"
    print(f"{size}: {f'{flagged:,} flagged' if flagged else 'nothing found'}.")
