"""The options that several commands share."""

from typing import Annotated

from voxmill._base.errors import UsageError
from voxmill._cli.parsing import Option

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Threads. By default, one for each core.")]
Strict = Annotated[bool, Option("--strict", help="Fail if any utterance is bad.")]
RunCommands = Annotated[
    bool,
    Option("--run-commands", help="Run commands in wav.scp that voxmill cannot do itself."),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
Layout = Annotated[
    str | None,
    Option(metavar="NAME", help="Such as kaldi, list or text. It is found by looking."),
]
Root = Annotated[
    str | None,
    Option(metavar="DIR", help="Where a list's paths start, if not beside or above it."),
]


def parse_setting(change: str) -> tuple[str, str]:
    """Split what follows --set into a key and a value."""
    key, equals, value = change.partition("=")
    if not equals:
        raise UsageError(f"--set {change} has no value. Write it as in --set features.mel.hop=200.")
    return key.strip(), value.strip()
