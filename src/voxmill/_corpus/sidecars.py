"""Which files in a tree of folders belong to which clip, and what its folders say of it."""

import operator
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, takewhile
from typing import NamedTuple

from voxmill._base.split_names import split_named
from voxmill._corpus.audio_names import folded, is_audio_folder, split_audio_name
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath, as_path, is_url

# Folders that are named for the kind of text in them, and so are nobody's.
_TEXT_FOLDER = re.compile(
    r"(?i)(.*[ _-])?(te?xt|trans(cript(ion)?)?|lab(el)?|prompt|annotation|sub(title)?|caption|"
    r"srt|vtt|stm|rttm|textgrid|json|whisperx?)s?([ _-].*)?"
)
_QUALIFIER = re.compile(r"\.([a-z]+(-\w+)*|[a-z]{2}_[a-z]{2}|mp[34]|m4a)\Z")  # as in talk.en-US.srt


class Place(NamedTuple):
    """A folder of a corpus."""

    path: AnyPath
    names: tuple[str, ...]  # of the folders that lead to it from the corpus's, folded
    prefix: str  # of its files' paths in the corpus
    has_audio: bool
    speaker: str | None  # the nearest folder that is neither a split nor named for its files' kind
    split: str | None


class Sidecar(NamedTuple):
    """A file that may be a transcript."""

    place: Place
    name: str
    is_exact: bool = True  # or else its name has a language, or the like, after the clip's

    @property
    def path(self) -> AnyPath:
        return self.place.path / self.name

    @property
    def origin(self) -> str:
        return self.place.prefix + self.name

    @property
    def ending(self) -> str:
        return self.name[self.name.rfind(".") :].lower()


def place_of(folder: AnyPath, top: AnyPath, search: Search) -> Place:
    parts = folder.relative_to(top).parts
    speaker, above, split = None, top, search.split_of_folder(top)
    for name in parts:
        above /= name
        outer, split = split, search.split_of_folder(above)
        is_split = split is not None and (split != outer or split == split_named(name))
        if not is_split and not is_audio_folder(name):
            speaker = name
    names, prefix = tuple(map(folded, parts)), "".join(f"{name}/" for name in parts)
    return Place(folder, names, prefix, bool(search.folders[folder].audio), speaker, split)


def clip_stems(name: str) -> Iterator[str]:
    """Yield the folded stems of the clips that a file may be named after, the likeliest first."""
    stem = folded(name.rpartition(".")[0])
    yield split_audio_name(stem)[0]
    while qualifier := _QUALIFIER.search(stem):
        yield (stem := stem[: qualifier.start()])


class Sidecars:
    """The files of some kinds in a tree of folders, by the clips that they are named after.

    A file is for a clip beside it. One in a folder with no audio may also be for a clip elsewhere,
    unless its path has the name of another speaker or split.
    """

    def __init__(self, places: list[Place], files: Iterable[Sidecar], search: Search) -> None:
        self.places = places
        self.stems = {stem for place in places for stem in search.folders[place.path].audio}
        self.files: list[Sidecar] = []
        names = (name for place in places if place.has_audio for name in place.names)
        self._owners = Counter(name for name in names if not is_audio_folder(name))
        self._index: dict[tuple[str, str], list[Sidecar]] = {}
        for file in files:
            stems = enumerate(clip_stems(file.name))
            at, stem = next(((at, s) for at, s in stems if s in self.stems), (0, ""))
            self.files.append(Sidecar(file.place, file.name, at == 0))
            self.add(self.files[-1], stem)

    def add(self, file: Sidecar, stem: str) -> None:
        """Have a file be found for the clips of a stem."""
        if file.place.has_audio:
            owner = file.place.prefix
        else:  # its rarest, so that thousands who read the same prompts are not all compared
            known = filter(self._owners.__contains__, file.place.names)
            owner = min(known, key=self._owners.__getitem__, default="")
        self._index.setdefault((owner, stem), []).append(file)

    def of(self, place: Place, stem: str) -> list[list[Sidecar]]:
        """Return the files that may be a clip's, in groups that are equally near, nearest first."""
        owners = dict.fromkeys((place.prefix, *place.names, ""))
        files = [file for owner in owners for file in self._index.get((owner, stem), ())]
        if all(file.place is place for file in files):
            return [files]

        def nearness(file: Sidecar) -> tuple[bool, int, int]:
            shared = sum(name in self._owners for name in file.place.names)
            alike = map(operator.eq, file.place.names, place.names)
            return file.place is place, shared, sum(takewhile(bool, alike))

        files = sorted((f for f in files if self._may_serve(f, place)), key=nearness, reverse=True)
        return [list(group) for _, group in groupby(files, nearness)]

    def _may_serve(self, file: Sidecar, place: Place) -> bool:
        foreign = [name for name in file.place.names if name not in place.names]
        if any(name in self._owners for name in foreign):
            return False
        # In txt/ann and ann/txt, Ann is a speaker even if none of her audio is here.
        has_speaker = len(foreign) > 1 and not all(map(_TEXT_FOLDER.fullmatch, foreign))
        is_own = place.speaker is None or folded(place.speaker) in file.place.names
        return is_own or not has_speaker


def sidecars_in(top: AnyPath, search: Search, endings: tuple[str, ...]) -> Sidecars:
    places = [place_of(folder, top, search) for folder, _ in search.walk(top)]
    files = (Sidecar(place, name) for place in places for name in search.folders[place.path].files)
    return Sidecars(places, (file for file in files if file.name.lower().endswith(endings)), search)


def named_sidecars(paths: list[AnyPath], search: Search) -> tuple[AnyPath, Sidecars]:
    """Return the folder of the corpus that some files are in, and those as its only sidecars."""
    paths = [*dict.fromkeys(map(whole, paths))]
    parents = dict.fromkeys(path.parent for path in paths)
    homes = {parent: _home_of(parent, search) for parent in parents}
    around = _above_splits(common_folder(tuple(homes.values())), search)
    top = whole(search.root) if search.root else around
    apart = (
        p for p in paths if search.folders[p.parent].audio.keys().isdisjoint(clip_stems(p.name))
    )
    walked = [top] if search.root else dict.fromkeys(homes[path.parent] for path in apart)
    folders = [folder for home in walked for folder, _ in search.walk(home)]
    folders += [parent for parent in parents if parent.is_relative_to(top)]
    within, outside = replace(search, top=top), replace(search, top=around)
    places = {folder: place_of(folder, top, within) for folder in folders}
    others = {
        parent: place_of(parent, around, outside)._replace(has_audio=False)
        for parent in parents.keys() - places
    }
    files = (Sidecar(places.get(path.parent) or others[path.parent], path.name) for path in paths)
    return top, Sidecars([*places.values()], files, search)


def whole(path: AnyPath) -> AnyPath:
    return path if is_url(path) else as_path(os.path.abspath(path))  # noqa: PTH100 - keeps links


@lru_cache(1)
def common_folder(paths: tuple[AnyPath, ...]) -> AnyPath:
    """Return the deepest folder that holds all of these that are on the first's disk."""
    common = whole(paths[0])
    for path in map(whole, paths):
        common = next((f for f in (common, *common.parents) if path.is_relative_to(f)), common)
    return common


def _home_of(folder: AnyPath, search: Search) -> AnyPath:
    """Return the folder below which are the recordings of the transcripts in this one."""
    if search.folders[folder].audio:
        return folder
    above = folder.parent
    if _TEXT_FOLDER.fullmatch(folder.name) or search.folders[above].audio:
        return above
    is_mirrored = any(map(is_audio_folder, search.folders[above.parent].folders))  # as in txt/ann
    is_for_texts = above.name.isalpha() and _TEXT_FOLDER.fullmatch(above.name)
    return above.parent if is_mirrored and is_for_texts else folder


def _above_splits(folder: AnyPath, search: Search) -> AnyPath:
    """Go up to the folder of a corpus's splits, from as deep as test/speaker/chapter."""
    for each in (folder, *folder.parents[:2]):
        has_train = any(n.lower().startswith("train") for n in search.folders[each.parent].folders)
        is_brief = len(re.split(r"[\W_]+", each.name)) <= 3  # unlike a folder "test_of_my_corpus"
        if has_train and is_brief and replace(search, top=each.parent).split_of_folder(each):
            return each.parent
    return folder
