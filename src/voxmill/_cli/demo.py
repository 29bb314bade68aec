"""`voxmill demo`: a tour from the small corpus in the package to an epoch of batches."""

from pathlib import Path

import numpy as np

from voxmill._audit.auditing import audit
from voxmill._audit.page import check_page
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._cli import output
from voxmill._cli.compiling import compiling_later_steps
from voxmill._corpus import read_corpus
from voxmill._loading.loader import Loader
from voxmill._preparation.info import info
from voxmill._preparation.options import Options
from voxmill._preparation.prepare import update_store
from voxmill._recipes.recipe import recipe
from voxmill._storage.folders import walk_files
from voxmill._storage.paths import PathLike, local_path
from voxmill._storage.writing import is_vacant
from voxmill._store.store import Store

_CORPUS = Path(__file__).parent / "demo_corpus"
_MARK = "SYNTHETIC.txt"  # a file that tells a copy of it from a user's own corpus
_WIDTH = 72  # of the line that draws pitch


def demo(folder: PathLike = "voxmill-demo") -> Store:
    """Prepare a small corpus, load an epoch from it and audit it, printing each step.

    Args:
        folder: A new or empty folder, or that of an earlier demo. It gets twelve synthetic clips in
            `corpus`, their store in `demo.store`, and the audit's page in `audit.html`.

    Returns:
        The store, which has the recipe `fastpitch`.
    """
    folder = local_path(folder, "The demo")
    corpus, path, page = folder / "corpus", folder / "demo.store", folder / "audit.html"
    if not (corpus / _MARK).is_file():
        if not is_vacant(folder):
            raise UsageError(f"{folder} is not empty. Choose a new or empty folder for the demo.")
        for source in walk_files(_CORPUS):  # not copytree: an install may be read-only
            copy = corpus / source.relative_to(_CORPUS)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
    check_page(page)
    print(f"1. A corpus of synthetic speech, in LJ Speech's layout, is in {corpus}.\n")

    with compiling_later_steps():
        store = _prepare(corpus, path)
        print("\n3. row = voxmill.open(store)[0]\n")
        _show_row(store)
        _load(store)

    print(f"\n5. voxmill audit {path} --html {page}\n", flush=True)
    result = audit(store)
    result.save_html(page)
    output.print_audit(result)
    print(f"Open {page.absolute()} in a browser, to see and hear each clip.")
    print("\nFor a corpus of your own: voxmill prepare CORPUS STORE --recipe fastpitch")
    return store


def _prepare(corpus: Path, path: Path) -> Store:
    print(f"2. voxmill prepare {corpus} {path} --recipe fastpitch\n", flush=True)
    store, report = update_store(read_corpus(corpus), path, recipe("fastpitch"), Options())
    output.print_prepared(path, store, report)
    print()
    output.print_facts(info(store))
    return store


def _load(store: Store) -> None:
    print("\n4. for batch in voxmill.Loader(store, batch_size=4)\n", flush=True)
    fields = store.recipe.fields
    rows = [["step", *fields, "padding"]]
    for step, batch in enumerate(Loader(store, batch_size=4)):
        padding = 1 - batch["mel_lengths"].mean() / batch["mel"].shape[1]
        rows.append([str(step), *(str(batch[name].shape) for name in fields), f"{padding:.0%}"])
    output.print_columns(rows)


def _show_row(store: Store) -> None:
    row = store[0]
    voiced = row["pitch"][row["pitch"] > 0]
    output.print_columns(
        [
            ("text", row["text"]),
            ("tokens", f"{' '.join(map(str, row['tokens'][:20]))} ..."),
            ("decoded", store.recipe.decode(row["tokens"])),
            ("pitch", _sparkline(row["pitch"])),
            ("", f"{voiced.min():.0f} to {voiced.max():.0f} Hz over {row['seconds']:.1f} s"),
        ]
    )


def _sparkline(pitch: Array) -> str:
    """Draw pitch as a line of bars, with gaps where it is unvoiced."""
    picked = pitch[np.linspace(0, len(pitch) - 1, _WIDTH).astype(int)]
    heights = np.interp(picked, np.percentile(picked[picked > 0], [0, 100]), [1, 8]).round()
    return "".join(" ▁▂▃▄▅▆▇█"[int(height)] for height in np.where(picked > 0, heights, 0))
