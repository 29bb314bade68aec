"""Importing optional packages."""

import importlib
from typing import Any

from voxmill._base.errors import UsageError


class MissingExtraError(UsageError, ImportError):
    """An optional package is needed and is not installed."""


def require(module: str, extra: str) -> Any:
    """Import a module, or say which of voxmill's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise missing_extra(error.name, extra) from None


def missing_extra(package: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"This needs {package}, which is not installed. Install it, or voxmill with its "
        f"'{extra}' extra: voxmill[{extra}]."
    )
