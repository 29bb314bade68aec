"""The command that audits a corpus or a store."""

import os
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from voxmill._base.errors import UsageError, plural, printable
from voxmill._cli.options import Changes, Jobs, Json, Layout, Root, RunCommands, parse_setting
from voxmill._cli.parsing import Argument, Option

if TYPE_CHECKING:
    from voxmill._audit.auditing import Audit

_LISTED = 10  # findings of each check
_Checks = list[str] | None


def audit(
    source: Annotated[str, Argument(metavar="CORPUS|STORE")],
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a page to look and listen.")
    ] = None,
    save: Annotated[
        str | None, Option(metavar="FILE", help="Write the findings as CSV, to exclude.")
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
    from voxmill._audit.auditing import check_list
    from voxmill._audit.page import check_page
    from voxmill._cli import output
    from voxmill._recipes.recipe import recipe as load_recipe

    if changes and recipe is None:
        raise UsageError("--set changes a recipe. Name one with --recipe.")
    if html and save and os.path.realpath(html) == os.path.realpath(save):
        raise UsageError(f"--html and --save both name {save}. Give each a file of its own.")
    if html:
        check_page(html)
    if save:
        check_list(save)
    overrides = dict(map(parse_setting, changes or []))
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
    if json:
        keys = ("utterances", "seconds", "findings", "notes", "skipped")
        output.print_json({key: getattr(result, key) for key in keys})
    else:
        print_audit(result)
    if html:
        result.save_html(html)
        if not json:
            print(f"Wrote the page {html}.")
    if save:
        result.save(save)
        if not json:
            advice = f" To leave those out, add --exclude {save} to `voxmill prepare`."
            print(f"Wrote the list {save}.{advice if result.ids else ''}")
    if strict and result.findings:
        raise SystemExit(1)


def print_audit(result: "Audit") -> None:
    from voxmill._audit.auditing import describe_skipped
    from voxmill._base.progress import format_duration
    from voxmill._cli.output import print_columns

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
