"""Processes that take turns at a folder, so that a race between them can be replayed."""

import builtins
import io
import json
import os
import signal
import socket
import threading
import time
import traceback
from itertools import chain, cycle

import pytest

import voxmill

needs_fork = [
    pytest.mark.skipif(os.name != "posix", reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning"),
]

_CALLS = "stat lstat scandir listdir mkdir rmdir open replace rename unlink utime".split()
_READY, _BLOCKED, _DONE = b"r", b"b", b"d"


def take_turns(callers, folder, turns):
    """Return each caller's result, or the message of its VoxmillError.

    `turns` has pairs: a caller's number, and how many calls it may make on paths in `folder`. A
    turn ends early if the caller has to wait. After the last, each runs as far as it can.
    """
    processes = [_Process(caller, str(folder)) for caller in callers]
    rest = cycle((number, 10**6) for number in range(len(callers)))
    deadline = time.monotonic() + 120
    try:
        for number, calls in chain(turns, rest):
            assert time.monotonic() < deadline, "the callers wait for each other"
            processes[number].advance(calls)
            if all(process.state == _DONE for process in processes):
                break
        return [process.result() for process in processes]
    finally:
        for process in processes:
            process.close()


def random_turns(chance, callers):
    """Some runs change over at nearly every call, and others seldom."""
    usual = chance.choice([1, 4, 16, 64])
    return [(chance.randrange(callers), 1 + int(chance.expovariate(1 / usual))) for _ in range(900)]


class _Process:
    def __init__(self, caller, folder):
        self._line, theirs = socket.socketpair()
        self._line.settimeout(120)
        self._id, self.state = os.fork(), _READY
        if not self._id:
            try:
                self._line.close()
                theirs.recv(1)
                _wait_before_calls(theirs, folder)
                theirs.sendall(_DONE + json.dumps(_outcome(caller)).encode() + b"\n")
            finally:
                os._exit(0)
        theirs.close()

    def advance(self, calls):
        for _ in range(calls if self.state != _DONE else 0):
            self._line.sendall(b".")
            self.state = self._line.recv(1)
            assert self.state, "a caller died"
            if self.state != _READY:
                return

    def result(self):
        with self._line.makefile() as file:
            value, crash = json.loads(file.readline())
        assert not crash, crash
        return value

    def close(self):
        os.kill(self._id, signal.SIGKILL)
        os.waitpid(self._id, 0)
        self._line.close()


def _outcome(caller):
    try:
        return caller(), None
    except voxmill.VoxmillError as error:
        return str(error), None
    except Exception:
        return None, traceback.format_exc()


def _wait_before_calls(line, folder):
    one_thread = threading.Lock()

    def wait(state):
        with one_thread:
            line.sendall(state)
            line.recv(1)

    def in_turn(function):
        def call(path=".", *arguments, **options):
            if str(path).startswith(folder):
                wait(_READY)
            return function(path, *arguments, **options)

        return call

    for module, name in [(io, "open"), (builtins, "open"), *((os, name) for name in _CALLS)]:
        setattr(module, name, in_turn(getattr(module, name)))
    time.sleep = lambda seconds: wait(_BLOCKED)
    os.fsync = lambda descriptor: None
