"""Front ends whose labels say what a model is to do with the speech, as Whisper's do."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self, get_args

from msgspec.structs import replace

from voxmill._base.errors import DataError, UsageError, listed
from voxmill._text.base import TextSettings
from voxmill._text.language_codes import base_language
from voxmill._text.sentencepiece import ModelSettings

Task = Literal["transcribe", "translate"]

_TASKS: dict[str, Task] = {task: task for task in get_args(Task)}
_TASKS |= {"transcription": "transcribe", "asr": "transcribe"}
_TASKS |= {"translation": "translate", "ast": "translate", "st": "translate"}


class TaskSettings(ModelSettings, frozen=True, kw_only=True):
    """A model's front end with a `task`, which a row may name. `tasks` are those that rows had."""

    joinable: ClassVar[tuple[str, ...]] = (*ModelSettings.joinable, "task", "tasks", "task_column")
    records: ClassVar[tuple[str, ...]] = (*ModelSettings.records, "tasks", "task_column")

    task: Task | None = None
    tasks: tuple[Task, ...] | None = None
    task_column: str | None = "task"

    @property
    def tasks_from(self) -> str | None:
        return self.task_column if self.marks_task else None

    @property
    def translates(self) -> bool:
        return self.task == "translate"

    def for_row(self, language: str | None = None, task: str | None = None) -> Self:
        text = super().for_row(language)
        if task is None or not self.marks_task:
            return text
        if (known := _TASKS.get(task.strip().lower())) is None:
            raise DataError(
                f"its task is {task!r}, but must be transcribe or translate. If the column means "
                "something else, set text.task_column to none"
            )
        return text if known == self._own_task else replace(text, task=known)

    def for_column(self, language: str | None) -> Self:
        if not self.marks_task:
            return super().for_column(language)
        if language is None:
            raise DataError("the labels must say whether it is a translation")
        if base_language(language) == base_language(self.language):
            return self.for_row(task="transcribe")
        if base_language(language) == "en":
            return self.for_row(task="translate")
        return self.for_row(language, "transcribe")  # the model has no other way to ask for it

    def for_text(self, language: str | None = None, task: str | None = None) -> Self:
        if task is not None and not self.marks_task:
            raise UsageError("task is for Whisper's tokeniser. Leave it out.")
        if task is None and len(self.tasks or ()) > 1:
            raise UsageError(
                f"The recipe was fitted on the tasks {listed(list(self.tasks or ()))}. Say which, "
                'as in task="transcribe".'
            )
        return super().for_text(language).for_row(task=task or next(iter(self.tasks or ()), None))

    def with_tasks(self, readers: Sequence[TextSettings]) -> Self:
        own = (each for each in map(TaskSettings.of, readers) if each)
        tasks = {*(self.tasks or ()), *(each._own_task for each in own)}
        return self if tasks <= {self._own_task} else replace(self, tasks=tuple(sorted(tasks)))

    def joined(self, others: Sequence[Self]) -> Self:
        tasks = {task for each in (self, *others) for task in each.tasks or [each._own_task]}
        text = super().joined(others)
        if len({each._own_task for each in (self, *others)}) > 1:
            text = replace(text, task=None)
        return text if tasks == {text._own_task} else replace(text, tasks=tuple(sorted(tasks)))

    @property
    def _own_task(self) -> Task:
        return self.task or "transcribe"
