"""Jobs for the tests of tasks, in a module that child processes can import."""

import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import voxmill
from voxmill._tasks.runner import Job
from voxmill._tasks.sending import Lasting


@dataclass
class Squares(Job):
    """An item that is a word says what goes wrong."""

    most_at_once: int | None = None

    def start(self):
        return lambda task, tick, stop: [self.square(item) for item in task]

    def square(self, item):
        if item == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif item == "exit":
            os._exit(3)
        elif item == "memory":
            raise MemoryError
        elif item == "error":
            raise voxmill.UsageError("As asked.")
        elif item == "thread":
            time.sleep(0.01)
            return threading.get_ident()
        return item**2


class Model(Lasting):
    """Counts the tasks that each copy of it has seen."""

    tasks = 0


@dataclass
class Counts(Job):
    """Gives its name, its process, and how many tasks each of its models has seen there."""

    name: str
    models: list[Model]
    gpus: float = 0

    def start(self):
        return self.work

    def work(self, task, tick, stop):
        for model in self.models:
            model.tasks += 1
        return self.name, os.getpid(), [model.tasks for model in self.models]


@dataclass
class Waits(Job):
    """The task ["wait"] runs until it is stopped, and then saves its work."""

    folder: Path

    def start(self):
        return self.work

    def work(self, task, tick, stop):
        if task == ["wait"]:
            (self.folder / "began").touch()
            if stop.wait(60):
                (self.folder / "saved").touch()
        while not (self.folder / "began").exists():
            time.sleep(0.01)
