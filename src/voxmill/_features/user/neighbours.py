"""Letting a user's file import the modules beside it, and not other modules of the same names."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxmill._base.errors import UsageError

_claimed: dict[str, Path] = {}  # modules that files import, if only once a function is called


@contextmanager
def beside(address: str | None) -> Iterator[None]:
    """Let a file import its neighbours while it runs, as a script does."""
    place = (address or "").rpartition(":")[0]
    # The separator tells it from an entry of the user's own, which must stay where it is.
    entries = [f"{Path(place).parent}{os.sep}"] if place.endswith(".py") else []
    sys.path.extend(entries)
    try:
        yield
    finally:
        with suppress(ValueError):
            for entry in entries:
                sys.path.remove(entry)


def claim_neighbours(file: Path) -> None:
    """Refuse a file that would be given another module than the neighbour that it imports."""
    found: dict[str, Path] = {}
    unread = [(file, "")]
    while unread:
        for name in _imported(*unread.pop()):
            own = _module_in(file.parent, name)
            if own is None or name in found or _is_installed(name):
                continue
            if (other := _claimed.get(name) or _origin(name) or own) != own:
                raise UsageError(
                    f"{file} imports {name}, which in this process is {other} and not {own}. "
                    "Rename the second and its imports, or run each in a process of its own."
                )
            found[name] = own
            unread.append((own, name if own.stem == "__init__" else name.rpartition(".")[0]))
    _claimed.update(found)


def _imported(file: Path, package: str) -> Iterator[str]:
    """Yield all that a file's import statements may take for a module, packages first."""
    with suppress(SyntaxError, ValueError, OSError):  # importing it will say so
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = []
                if isinstance(node, ast.ImportFrom):
                    parents = package.split(".")
                    base = parents[: len(parents) + 1 - node.level] if node.level else []
                    base += node.module.split(".") if node.module else []
                for alias in node.names:
                    parts = [*filter(None, base), *alias.name.split(".")]
                    yield from (".".join(parts[: end + 1]) for end in range(len(parts)))


def _module_in(folder: Path, name: str) -> Path | None:
    stem = folder.joinpath(*name.split("."))
    files = stem / "__init__.py", stem.with_suffix(".py")
    return next((file.resolve() for file in files if file.is_file()), None)


def _origin(name: str) -> Path | None:
    """Return the file that importing a name gives, as far as is known without running any."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if name not in sys.modules and "." not in name:
        spec = importlib.util.find_spec(name)
        file = spec and spec.origin
    return Path(file).resolve() if file else None


def _is_installed(name: str) -> bool:
    top = name.partition(".")[0]
    folders = (_origin(top) or Path()).parts
    return top in sys.stdlib_module_names or bool({"site-packages", "dist-packages"} & {*folders})
