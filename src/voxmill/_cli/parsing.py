"""Commands from annotated functions, through argparse, which starts in a few milliseconds."""

import argparse
import inspect
import sys
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, get_args, get_origin

from voxmill._base.errors import UsageError, suggest
from voxmill._version import __version__

Command = Callable[..., None]


class Argument(NamedTuple):
    """The annotation of a parameter that is given by position."""

    help: str | None = None
    metavar: str | None = None


class Option(NamedTuple):
    """The annotation of a parameter that is given by a flag, by default its own name."""

    metavar: str | None
    help: str
    flag: str | None = None


class _Parser(argparse.ArgumentParser):
    """A parser whose errors are voxmill's own."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def run_one_of(commands: Mapping[str, Command], purpose: str, words: list[str]) -> None:
    """Call the command that the first word names, with the rest."""
    name, *rest = words or [""]
    if name == "--version":
        print(f"voxmill {__version__}")
    elif name == "help" and rest:
        run_one_of(commands, purpose, [rest[0], "--help"])
    elif name in ("", "-h", "--help", "help"):
        print(_overview(commands, purpose), file=sys.stdout if name else sys.stderr)
        sys.exit(0 if name else 2)
    elif name not in commands:
        raise UsageError(f"There is no command {name!r}. {suggest(name, commands)}")
    else:
        commands[name](**_parse(name, commands[name], rest))


def _overview(commands: Mapping[str, Command], purpose: str) -> str:
    summaries = {name: str(inspect.getdoc(each)).splitlines()[0] for name, each in commands.items()}
    lines = [f"  {name:<10}{summary}" for name, summary in summaries.items()]
    ending = "`voxmill COMMAND --help` gives a command's options, and `--version` the version."
    return "\n".join(["usage: voxmill COMMAND ...", "", purpose, "", *lines, "", ending])


def _parse(name: str, command: Command, words: list[str]) -> dict[str, Any]:
    parser = _Parser(
        f"voxmill {name}",
        description=inspect.getdoc(command),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    actions = [_add(parser, each) for each in inspect.signature(command).parameters.values()]
    needed = (_in_usage(each) for each in actions if each.required or not each.option_strings)
    parser.usage = f"{parser.prog} {' '.join(needed)} [options]"
    flags = [flag for action in actions for flag in action.option_strings]
    for word in words[: [*words, "--"].index("--")]:
        if word.startswith("--") and (flag := word.partition("=")[0]) not in (*flags, "--help"):
            raise UsageError(f"{name} has no option {flag}. {suggest(flag, [*flags, '--help'])}")
    return vars(parser.parse_args(words) if "--" in words else parser.parse_intermixed_args(words))


def _add(parser: argparse.ArgumentParser, parameter: inspect.Parameter) -> argparse.Action:
    """Tell the parser of one parameter, by its type, its annotation and its default."""
    kind, how = parameter.annotation, Argument()
    if get_origin(kind) is Annotated:
        kind, how = get_args(kind)
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    several = get_origin(kind) is list
    required = parameter.default is parameter.empty
    own: dict[str, Any] = {"help": how.help, "default": None if required else parameter.default}
    if kind is not bool:
        metavar = how.metavar or parameter.name.upper()
        own |= {"type": get_args(kind)[0] if several else kind, "metavar": metavar}
    if isinstance(how, Argument):
        count = "+" if several else None if required else "?"
        return parser.add_argument(parameter.name, nargs=count, **own)
    flag = how.flag or f"--{parameter.name.replace('_', '-')}"
    action = "store_true" if kind is bool else "append" if several else "store"
    return parser.add_argument(flag, dest=parameter.name, action=action, required=required, **own)


def _in_usage(action: argparse.Action) -> str:
    words = " ".join([*action.option_strings, str(action.metavar)])
    return f"[{words}]" if action.nargs == "?" else words
