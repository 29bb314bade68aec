"""The command line: parse, call the library, print."""

import sys

from voxmill._base.process import as_process, run_command
from voxmill._cli.supervision import follow_supervisor, supervise, wants_supervision


def main() -> None:
    if wants_supervision(sys.argv[1:]):
        sys.exit(supervise(sys.argv[1:]))
    follow_supervisor()
    as_process(run)


def run() -> None:
    from voxmill._cli.commands import COMMANDS
    from voxmill._cli.parsing import run_one_of

    purpose = "Turn a speech corpus into training batches."
    run_command(lambda: run_one_of(COMMANDS, purpose, sys.argv[1:]))
    sys.exit(0)
