"""How a run of `prepare` is to go, apart from its corpus, store and recipe."""

from dataclasses import dataclass
from numbers import Integral

from voxmill._base.errors import UsageError
from voxmill._base.threads import thread_count
from voxmill._formats.id_lists import IdSource


@dataclass(frozen=True)
class Options:
    """The arguments of `prepare` that have these names."""

    jobs: int | None = None
    strict: bool = False
    progress: bool = True
    exclude: IdSource = ()
    part: tuple[int, int] | None = None
    ray: str | None = None
    isolate: bool = False

    def __post_init__(self) -> None:
        thread_count(self.jobs)
        if self.ray is not None and not (self.ray and isinstance(self.ray, str)):
            raise UsageError(f"ray is {self.ray!r}, but must be an address, or 'auto'.")
        if self.part is None:
            return
        pair = isinstance(self.part, tuple | list) and len(self.part) == 2
        if not pair or not all(isinstance(each, Integral) for each in self.part):
            raise UsageError(f"part is {self.part!r}, but must be two whole numbers, as in (1, 8).")
        if not 1 <= self.part[0] <= self.part[1]:
            raise UsageError(
                "There is no part {} of {}. Parts count from 1, so the first of 8 is 1/8.".format(
                    *self.part
                )
            )
