"""voxmill turns a speech corpus into training batches.

    store = voxmill.prepare("LJSpeech-1.1", "lj.store", recipe="fastpitch")
    for batch in voxmill.Loader(store, batch_size=32):
        ...

Each command has a function of its name, except that `voxmill import` is `import_store`.
The names here, `voxmill.dsp` and `voxmill.compat` are public. Everything else is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from voxmill._base.errors import DataError, UsageError, VoxmillError
from voxmill._store.display import Displayable as _Displayable
from voxmill._version import __version__

if TYPE_CHECKING:
    from voxmill import compat, dsp
    from voxmill._audit.auditing import audit
    from voxmill._cli.demo import demo
    from voxmill._exchange.exporting import export
    from voxmill._exchange.importing import import_store
    from voxmill._exchange.textgrids import align
    from voxmill._features.user.functions import feature
    from voxmill._identify import identify
    from voxmill._loading.loader import Loader
    from voxmill._loading.mix import Mix, mix
    from voxmill._preparation.info import info
    from voxmill._preparation.prepare import prepare
    from voxmill._recipes.recipe import Recipe, recipe
    from voxmill._review.review import review
    from voxmill._segmenting.segment import segment
    from voxmill._store.maintenance import clean, verify
    from voxmill._store.recipes import recipes
    from voxmill._store.store import Store
    from voxmill._store.store import open_store as open

__all__ = [
    "DataError",
    "Loader",
    "Mix",
    "Recipe",
    "Store",
    "UsageError",
    "VoxmillError",
    "__version__",
    "align",
    "audit",
    "clean",
    "compat",
    "demo",
    "dsp",
    "export",
    "feature",
    "identify",
    "import_store",
    "info",
    "mix",
    "open",
    "prepare",
    "recipe",
    "recipes",
    "review",
    "segment",
    "verify",
]

# Names are imported on first use, so that `import voxmill` loads not even NumPy.
_HOMES = {
    "Loader": "_loading.loader:Loader",
    "Mix": "_loading.mix:Mix",
    "Recipe": "_recipes.recipe:Recipe",
    "Store": "_store.store:Store",
    "align": "_exchange.textgrids:align",
    "audit": "_audit.auditing:audit",
    "clean": "_store.maintenance:clean",
    "compat": "compat:",
    "demo": "_cli.demo:demo",
    "dsp": "dsp:",
    "export": "_exchange.exporting:export",
    "feature": "_features.user.functions:feature",
    "identify": "_identify:identify",
    "import_store": "_exchange.importing:import_store",
    "info": "_preparation.info:info",
    "mix": "_loading.mix:mix",
    "open": "_store.store:open_store",
    "prepare": "_preparation.prepare:prepare",
    "recipe": "_recipes.recipe:recipe",
    "recipes": "_store.recipes:recipes",
    "review": "_review.review:review",
    "segment": "_segmenting.segment:segment",
    "verify": "_store.maintenance:verify",
}


def _html_of(item: Any) -> str:
    """Draw a store or a row in a notebook, as the audit's page does."""
    from voxmill._audit.page import html_of

    return html_of(item)


_Displayable.render = _html_of

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'voxmill' has no attribute {name!r}")
        home, _, attribute = _HOMES[name].partition(":")
        module = _import_module(f"voxmill.{home}")
        return globals().setdefault(name, getattr(module, attribute) if attribute else module)

    def __dir__() -> list[str]:
        return __all__
