"""One part of a large corpus, which reads only its own share of the shards or of the list."""

from collections.abc import Iterator
from dataclasses import replace

from voxmill._corpus.corpus import Corpus
from voxmill._corpus.reading import SearchedPart
from voxmill._preparation.ids import new_clips
from voxmill._preparation.large import sections
from voxmill._preparation.large.identities import joined_by_id
from voxmill._preparation.large.pieces import PieceReader
from voxmill._preparation.options import Options
from voxmill._preparation.scan import PreviousVersion, Scan, match_recipe, share_of
from voxmill._recipes.recipe import Recipe
from voxmill._storage.paths import AnyPath
from voxmill._store.manifest import last_manifest


def scans_of_share(
    reader: PieceReader, store: AnyPath, recipe: Recipe, options: Options
) -> Iterator[Scan]:
    """Yield a part's rows, a section at a time. The join gives them their lasting ids."""
    assert options.part is not None
    exclude, joins = options.lists
    previous = PreviousVersion(last_manifest(store))
    for corpus, start, end in _corpora(reader, options.part):
        for join in joins:
            corpus = joined_by_id(corpus, join)
        scan = match_recipe(corpus, recipe, new_clips(corpus), exclude, previous, store)
        yield replace(scan, is_part=True) if (start, end) == (0, 1) else share_of(scan, start, end)


def _corpora(reader: PieceReader, part: tuple[int, int]) -> Iterator[tuple[Corpus, float, float]]:
    """Join the pieces that are wholly the part's. One that it shares with another comes alone."""
    held: list[SearchedPart] = []
    count = 0
    for read, start, end in reader.share(*part):
        if not (rows := len(read[1].table)):
            continue
        if (start, end) != (0, 1):
            yield reader.found.joined([read], is_all=False), start, end
            continue
        if held and count + rows > sections.SECTION_ROWS:
            yield reader.found.joined(held, is_all=False), 0, 1
            held, count = [], 0
        held.append(read)
        count += rows
    if held:
        yield reader.found.joined(held, is_all=False), 0, 1
