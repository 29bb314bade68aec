"""The hook by which a notebook draws stores and rows."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    """Something that a notebook draws as HTML.

    The drawing is the audit's, which is built on the store. So `voxmill/__init__.py`, which is
    above both and runs before either is imported, sets `render`.
    """

    render: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayable.render(self)
