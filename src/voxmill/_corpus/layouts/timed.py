"""Recordings with timed transcripts, such as subtitles: each cue is a row."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace

from voxmill._base.errors import DataError, UsageError, printable
from voxmill._corpus.audio_names import folded, is_audio_name, stem_of
from voxmill._corpus.corpus import CorpusPart
from voxmill._corpus.layouts.cue_rows import CueRows
from voxmill._corpus.layouts.folder import AudioFolder, Texts, plain_texts
from voxmill._corpus.locate import Search
from voxmill._corpus.roles import role_of
from voxmill._corpus.sidecars import (
    TEXT_FOLDER,
    Sidecar,
    Sidecars,
    clip_stems,
    is_audio_folder,
    place_of,
)
from voxmill._formats.cues import Cue
from voxmill._formats.timed import ENDINGS, PARSERS, read_cues
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import why_unreadable
from voxmill._storage.text_files import read_start, with_encoding_option

_NAMING_RECORDINGS = (".stm", ".rttm")
_NOT_COMPARED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<[^<>]*>|[\W_]")  # notes, and punctuation
_Timed = dict[Sidecar, list[Cue]]  # a recording's cues, in each file that has any


class TimedTranscripts(AudioFolder):
    """A folder of audio in which a recording that has a timed transcript is cut as that says."""

    aliases = ()
    has_lists = has_columns = True  # a TextGrid's tiers are its columns

    def fits(self, file: AnyPath) -> bool:
        """A list may have times too, but names audio as well, or starts with whole numbers."""
        ending = file.suffix.lower()
        if ending in (*PARSERS, ".textgrid"):
            return True
        if ending in (".txt", ".tsv", ".csv"):
            lines = read_start(file).split("\n")[:10]
            fields = [re.split(r'["\s]*[\t,;|]["\s]*', line.strip('" ')) for line in lines]
            names_audio = any(role_of(name) in ("audio", "id") for name in fields[0])
            names_audio |= any(is_audio_name(field) for line in fields for field in line)
            if names_audio or re.match(r"[0-9]+\t[0-9]+\t", lines[0]):
                return False
        with suppress(DataError):
            return ending in ENDINGS and read_cues(file) is not None
        return False

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        if not path.is_dir():
            return _read_named(path.absolute(), search)
        sidecars = Sidecars(path, search, (*ENDINGS, ".lab"))
        rows = CueRows(path, search, has_several=len(sidecars.stems) > 1)
        unused: dict[tuple[Sidecar, str], list[Cue]] = {}
        for file in (file for file in sidecars.files if file.ending in _NAMING_RECORDINGS):
            for stem, cues in _by_recording(
                file, _read(file, search) or [], sidecars.stems
            ).items():
                unused[file, stem] = cues
                if stem not in clip_stems(file.name):
                    sidecars.add(file, stem)
        named, seen, lacks_any = dict(unused), set[Sidecar](), False
        for place in sidecars.places:
            for stem in search.folders[place.path].audio:
                groups = sidecars.of(place, stem)
                for file in (file for files in groups for file in files):
                    seen.add(file)
                    unused.pop((file, stem), None)
                timed, texts = _nearest(groups, stem, named, search)
                if timed:
                    rows.add_cut(place, stem, *_richest(timed, texts, place.prefix + stem))
                else:
                    rows.add_whole(place, stem, texts)
                    lacks_any |= not texts
        for (file, _), cues in unused.items():
            rows.add_lost(file, cues)
        for file in (f for f in sidecars.files if f not in seen and f.ending in ENDINGS):
            is_surely_timed = file.ending in PARSERS
            if file.ending not in _NAMING_RECORDINGS and (is_surely_timed or lacks_any):
                with suppress(DataError, UsageError):
                    if is_surely_timed or read_cues(file.path, search.encoding):
                        rows.add_lost(file, [Cue()])
        return rows.part(path)


def _read(file: Sidecar, search: Search) -> list[Cue] | None:
    """Return a file's cues if it is timed. What keeps it from being read is its only cue."""
    try:
        cues = read_cues(file.path, search.encoding, search.roles.headers.get("text"))
    except (DataError, UsageError) as error:
        if isinstance(error, UsageError) and not why_unreadable(file.path):
            raise  # the user must choose a tier
        return [Cue(problem=with_encoding_option(error))]
    return [Cue(problem="it marks no speech. Add some, or remove it")] if cues == [] else cues


def _by_recording(file: Sidecar, cues: list[Cue], stems: set[str]) -> dict[str, list[Cue]]:
    """Group cues by their recording's folded stem, which is the file's own unless they name one."""
    own = next((stem for stem in clip_stems(file.name) if stem in stems), None)
    if own is None and len(cues) == 1 and cues[0].problem and not cues[0].line:
        raise DataError(f"{file.origin} may be about any recording, but {cues[0].problem}.")
    groups: dict[str, list[Cue]] = {}
    for cue in cues:
        stem = folded(stem_of(cue.recording)) if cue.recording else own
        groups.setdefault(stem or "", []).append(cue)
    if own and len(groups) == 1 and stems.isdisjoint(groups):  # pyannote may call it "waveform"
        return {own: cues}
    return groups


def _nearest(
    groups: list[list[Sidecar]],
    stem: str,
    named: dict[tuple[Sidecar, str], list[Cue]],
    search: Search,
) -> tuple[_Timed, Texts]:
    """Read a recording's nearest transcripts. Turns with no text serve if nothing has any."""
    turns: _Timed = {}
    for files in groups:
        texts, timed = plain_texts(files, search), _Timed()
        has_lab = any(file.ending == ".lab" for file in texts)  # which MFA prefers to a TextGrid
        for file in files:
            if file in texts or file.ending == ".lab" or (has_lab and file.ending == ".textgrid"):
                continue
            is_named = file.ending in _NAMING_RECORDINGS
            if cues := named.get((file, stem)) if is_named else _read(file, search):
                timed[file] = cues
            elif not texts and file.path in search.unreadable:  # it may be timed
                timed[file] = [Cue(problem=f"{why_unreadable(file.path)}. Restore or remove it")]
        worded = {file: cues for file, cues in timed.items() if file.ending != ".rttm"}
        if worded or texts:
            return worded, texts
        turns = turns or timed
    return turns, {}


def _richest(timed: _Timed, texts: Texts, recording: str) -> tuple[Sidecar, list[Cue]]:
    """Choose among the forms of one transcript, and refuse several transcripts."""
    best, *others = sorted(timed, key=lambda file: ENDINGS.index(file.ending))
    if not (others or texts):
        return best, timed[best]
    said = {file: " ".join(cue.text or "" for cue in cues) for file, cues in timed.items()}
    said |= {file: row["text"] for file, row in texts.items() if row.get("text")}
    letters = {file: _NOT_COMPARED.sub("", folded(text)) for file, text in said.items()}
    if best.ending != ".rttm" and not letters[best] and timed[best][0].problem:
        return best, timed[best]
    for file in said:
        is_retimed = file in timed and file.ending == best.ending and timed[file] != timed[best]
        if is_retimed or letters[file] != letters[best]:
            pattern = (
                shlex.quote(f"{best.place.path}/") + "*" + best.name[len(stem_of(recording)) :]
            )
            whole = f", or take {file.name} as a whole clip's text with --layout folder"
            raise UsageError(
                f"{best.origin} and {file.origin} are different transcripts of one recording. Name "
                f"the ones to read in place of the folder, as in {printable(pattern)}"
                f"{whole if file in texts else ''}."
            )
    return best, timed[best]


def _read_named(path: AnyPath, search: Search) -> CorpusPart:
    """Read one transcript, whose recordings are near it or anywhere below `--root`."""
    cues = read_cues(path, search.encoding, search.roles.headers.get("text"))
    if not cues:
        raise DataError(
            f"{path} has no timed utterances. If it aligns one clip's words or phones, name the "
            "clip's folder, or choose a TextGrid's tier with --column text=TIER."
        )
    is_apart = TEXT_FOLDER.fullmatch(path.parent.name) and not search.folders[path.parent].audio
    top = search.root or (path.parent.parent if is_apart else path.parent)
    search = replace(search, top=top)
    inner = (top / name for name in search.folders[top].folders if is_audio_folder(name))
    folders = [folder for folder, _ in search.walk(top)] if search.root else [top, *inner]
    file = Sidecar(place_of(path.parent, path.parent, search), path.name)
    wanted = {*clip_stems(path.name), *(folded(stem_of(c.recording or "")) for c in cues)}
    homes = {stem: [f for f in folders if stem in search.folders[f].audio] for stem in wanted}
    count = sum(len(search.folders[folder].audio) for folder in folders)
    rows = CueRows(top, search, has_several=count > 1)
    for stem, own in _by_recording(file, cues, {stem for stem in homes if homes[stem]}).items():
        found = homes.get(stem, [])
        if len(found) == 1 or path.parent in found:
            folder = path.parent if path.parent in found else found[0]
            rows.add_cut(place_of(folder, top, search), stem, file, own)
        else:
            rows.add_lost(file, own)
    return rows.part(top)
