"""How a run of `prepare` is to go."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

from voxmill._base.errors import UsageError
from voxmill._base.threads import thread_count
from voxmill._corpus.join_tables import JoinTable
from voxmill._corpus.options import ReadOptions
from voxmill._formats.id_lists import IdSource
from voxmill._preparation.exclusions import read_lists
from voxmill._tasks.runner import TaskRunner


@dataclass(frozen=True)
class Options:
    """How a run is to go: the arguments of `prepare` that have these names, and `--part`."""

    jobs: int | None = None
    strict: bool = False
    progress: bool = True
    exclude: IdSource | None = None
    part: tuple[int, int] | None = None  # its number, from 1, and the number of parts
    ray: str | None = None
    isolate: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        thread_count(self.jobs)
        if self.ray is not None and not (self.ray and isinstance(self.ray, str)):
            raise UsageError(f"ray is {self.ray!r}, but must be an address, or 'auto'.")
        if self.part is None:
            return
        is_pair = isinstance(self.part, tuple | list) and len(self.part) == 2
        if not is_pair or not all(isinstance(each, Integral) for each in self.part):
            raise UsageError(f"part is {self.part!r}, but must be two whole numbers, as in (1, 8).")
        number, parts = self.part
        if not 1 <= number <= parts:
            advice = "Parts count from 1, so the first of 8 is 1/8."
            raise UsageError(f"There is no part {number} of {parts}. {advice}")

    @cached_property
    def lists(self) -> tuple[list[str], list[JoinTable]]:
        """The ids to exclude and the tables to join. They are read once, as an iterator must be."""
        return read_lists(self.exclude, self.reading)

    def runner(self) -> TaskRunner:
        return TaskRunner(self.jobs, isolate=self.isolate, ray=self.ray, progress=self.progress)
