"""The command line: parse, call the library, print. `prepare` runs in a supervised child."""

import os
import signal
import subprocess
import sys
import threading
from typing import Any

from voxmill._base.process import STOP_SIGNALS, as_process, describe_death, run_command

_MARK = "VOXMILL_SUPERVISED"  # in the child's environment: its end of a pipe from the parent
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGTRAP")


def main() -> None:
    if sys.argv[1:2] == ["prepare"] and _MARK not in os.environ and sys.executable:
        sys.exit(_supervise(sys.argv[1:]))
    _follow_supervisor()
    as_process(run)


def run() -> None:
    from voxmill._cli.commands import COMMANDS
    from voxmill._cli.parsing import run_one_of

    purpose = "Turn a speech corpus into training batches."
    run_command(lambda: run_one_of(COMMANDS, purpose, sys.argv[1:]))
    sys.exit(0)


def _supervise(arguments: list[str]) -> int:
    """Run a command in a child, and again with --isolate if it crashes. Return its exit status."""
    status = _run_child(arguments)
    if _is_crash(status) and "--isolate" not in arguments:
        print(
            f"Warning: The process crashed ({describe_death(status)}). Going on in separate "
            "processes, to find the clip that did it.",
            file=sys.stderr,
        )
        status = _run_child([arguments[0], "--isolate", *arguments[1:]])
    if (status < 0 and -status not in STOP_SIGNALS) or _is_crash(status):
        hint = "" if _is_crash(status) else " If memory ran out, lower --jobs."
        print(
            f"Error: The process was ended ({describe_death(status)}).{hint} The work that is "
            "done is kept for the next run.",
            file=sys.stderr,
        )
    return 128 - status if status < 0 else status


def _follow_supervisor() -> None:
    """If this is the child, have it end as soon as its parent does, however that ends."""

    def watch() -> None:
        while os.read(from_parent, 1):
            pass
        os._exit(1)

    if from_parent := int(os.environ.pop(_MARK, 0)):
        os.set_inheritable(from_parent, False)
        threading.Thread(target=watch, name="supervisor-watch", daemon=True).start()


def _run_child(arguments: list[str]) -> int:
    from_parent, to_child = os.pipe()  # nothing is written: the child waits for it to close
    os.set_inheritable(from_parent, True)
    mark = {_MARK: str(from_parent if os.name == "posix" else 0)}
    start = f"import sys; sys.path[:] = {sys.path!r}; from voxmill._cli import main; main()"
    command = [sys.executable, "-c", start, *arguments]
    child = subprocess.Popen(command, env=os.environ | mark, close_fds=False)

    def pass_on(number: int, frame: Any) -> None:
        if os.name == "posix":  # on Windows the console tells the child itself
            child.send_signal(number)

    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    try:
        return child.wait()
    finally:
        os.close(from_parent)
        os.close(to_child)


def _is_crash(status: int) -> bool:
    return describe_death(status) in _CRASHES or status >= 0xC0000000  # the latter are Windows's
