"""A user's function that rewrites each text before it becomes tokens."""

import inspect
from types import FunctionType
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._features.user.functions import Function, find, imported, remember, require_same
from voxmill._text.base import TextSettings
from voxmill._text.language_codes import LANGUAGE

KEY = "text.function"


class TextFunction(Function):
    """A function from a text, and perhaps its `language`, to another. It needs no declaring."""

    @classmethod
    def of(cls, value: Any) -> "TextFunction":
        """Take a function, or import "file.py:name" or "package.module:name"."""
        call, address = imported(value) if isinstance(value, str) else (value, None)
        if not callable(call) or not isinstance(inspect.unwrap(call), FunctionType):
            raise UsageError(f"{KEY} is {call!r:.60}, not a function. Write one that calls it.")
        return cls(call, (), "str", None, None, None, "1", address)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.address:
            return _load_same, (self.address, self._text, self.code())
        return TextFunction.of, (self.call,)

    def settings(self) -> dict[str, Any]:
        """Return its settings in a recipe, by their keys."""
        signature = inspect.signature(self.call)
        inputs = [LANGUAGE] if LANGUAGE in list(signature.parameters)[1:] else []
        try:
            signature.bind("", **dict.fromkeys(inputs))
        except TypeError:
            raise UsageError(
                f"{KEY} is {self.name}{signature}, but must take (text) or (text, language)."
            ) from None
        code = remember(self.code(), self)
        return {KEY: self.name, f"{KEY}_code": code, f"{KEY}_inputs": inputs}


def _load_same(address: str, text: str, code: str) -> Function:
    return require_same(TextFunction.of(address), text, code)


def defined_text_function(text: TextSettings) -> dict[str, tuple[str, Function]]:
    """Return the hash and the function that the settings name, if this program has it."""
    found = (
        find(text.function, text.function_code) if text.function and text.function_code else None
    )
    return {KEY: (str(text.function_code), found)} if found else {}
