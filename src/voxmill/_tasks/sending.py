"""Sending a run's jobs to other processes, which keep what lasts from one job to the next.

The pickles here go between a process and its own workers, never to or from a file.
"""

import io
import pickle
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

_lasting: dict[tuple[str, int], Any] = {}  # in a worker: its latest run's, by run and number


class Lasting:
    """A part of a job that a worker unpickles once in a run, to keep what it has loaded."""


class Parcel(NamedTuple):
    """A job as it travels. Each pickle is as its `Sender` has put it."""

    run: str
    number: int  # of the job, in its run
    job: Any
    lasting: dict[int, Any]  # the pickles of what lasts, by the number of the first thing in each


class Sender:
    """The packer of one run's jobs. `put` makes of a pickle whatever a worker can fetch it by."""

    def __init__(self, pickler: type[Any], put: Callable[[bytes], Any] = bytes) -> None:
        self._pickler, self._put = pickler, put
        self._run, self._jobs = secrets.token_hex(8), 0
        self._sent: dict[int, Lasting] = {}  # by identity, in the order of their numbers
        self._pickles: dict[int, Any] = {}

    def pack(self, job: object) -> Parcel:
        """Pickle a job. What lasts goes in one pickle, so that two functions may share a model."""
        sent, first = dict(self._sent), len(self._sent)

        def number_of(value: object) -> int | None:
            if not isinstance(value, Lasting):
                return None
            sent.setdefault(id(value), value)
            return list(sent).index(id(value))

        pickled = self._put(self._dump(job, number_of))
        if new := list(sent.values())[first:]:
            self._pickles[first] = self._put(self._dump(new, lambda _: None))
        self._sent, self._jobs = sent, self._jobs + 1
        return Parcel(self._run, self._jobs, pickled, dict(self._pickles))

    def _dump(self, value: object, number_of: Callable[[object], int | None]) -> bytes:
        run = self._run

        class Pickler(self._pickler):  # type: ignore[name-defined,misc]
            def reducer_override(self, part: object) -> Any:
                number = number_of(part)
                return super().reducer_override(part) if number is None else (_kept, (run, number))

        Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()


def unpack(parcel: Parcel, fetch: Callable[[Any], bytes] = bytes) -> Any:
    """Return a parcel's job, in a worker. It forgets what any other run has sent."""
    for key in [key for key in _lasting if key[0] != parcel.run]:
        del _lasting[key]
    for first, pickled in parcel.lasting.items():
        if (parcel.run, first) not in _lasting:
            for number, value in enumerate(pickle.loads(fetch(pickled)), first):
                _lasting[parcel.run, number] = value
    return pickle.loads(fetch(parcel.job))


def _kept(run: str, number: int) -> Any:
    return _lasting[run, number]
