"""Recordings with timed transcripts, such as subtitles: each cue is a row."""

import re
import shlex
from contextlib import suppress

from voxmill._base.errors import DataError, UsageError, printable
from voxmill._corpus.audio_names import AUDIO_ENDINGS, folded, is_audio_name, stem_of
from voxmill._corpus.corpus import CorpusPart, columns_of, to_table
from voxmill._corpus.cue_tables import TABLE_ENDINGS, read_table
from voxmill._corpus.json_files import first_keys
from voxmill._corpus.layouts.cue_rows import CueRows
from voxmill._corpus.layouts.folder import AudioFolder, Texts, plain_texts
from voxmill._corpus.locate import Search
from voxmill._corpus.records import UnsettledError
from voxmill._corpus.roles import role_of
from voxmill._corpus.sidecars import Sidecar, Sidecars, clip_stems, named_sidecars, sidecars_in
from voxmill._formats.cues import Cue, are_audacitys, are_words_or_phones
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
        if ending not in ENDINGS:
            return False
        lines = read_start(file).lstrip().split("\n")[:10]
        if ending == ".json":
            names = list(first_keys(file)) if lines[0].startswith("[") else []
        else:
            fields = [re.split(r'["\s]*[\t,;|]["\s]*', line.strip('" ')) for line in lines]
            names_audio = any(is_audio_name(field) for line in fields for field in line)
            if names_audio or re.match(r"[0-9]+\t[0-9]+\t", lines[0]):
                return False
            names = fields[0]
        roles = set(map(role_of, names))
        may_name_audio = "id" in roles or (ending != ".json" and {"start", None} <= roles)
        if "audio" in roles or (may_name_audio and not _has_recording(file)):
            return False
        try:
            is_table = ending != ".json" and "start" in roles
            return is_table or _cues_in(file, Search(file)) is not None
        except DataError as error:
            return isinstance(error, UnsettledError) and _has_recording(file)

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        if path.is_dir():
            return _rows(path, sidecars_in(path, search, (*ENDINGS, ".lab")), search)
        # Named transcripts are read together, as their folder would be, when the first is met.
        disk = _disk_of(path)
        fitting = (each for each in search.named if _disk_of(each) == disk)
        fitting = (each for each in fitting if not each.is_dir() and self.fits(each))
        if not self.fits(path):
            return _rows(*named_sidecars([path], search), search)
        if next(fitting, path) != path:
            return CorpusPart(path.parent, to_table(columns_of([])))
        return _rows(*named_sidecars([path, *fitting], search), search)


def _disk_of(path: AnyPath) -> AnyPath:
    return [path, *path.absolute().parents][-1]


def _has_recording(file: AnyPath) -> bool:
    return any(file.with_name(file.stem + ending).exists() for ending in AUDIO_ENDINGS)


def _rows(top: AnyPath, sidecars: Sidecars, search: Search) -> CorpusPart:
    """Cut each recording. One with no timed transcript is whole, unless transcripts were named."""
    rows, are_named = CueRows(top, search), not search.top.is_dir()
    unused: dict[tuple[Sidecar, str], list[Cue]] = {}
    for file in (file for file in sidecars.files if file.ending in _NAMING_RECORDINGS):
        for stem, cues in _by_recording(file, _read(file, search) or [], sidecars.stems).items():
            unused[file, stem] = cues
            if stem not in clip_stems(file.name):
                sidecars.add(file, stem)
    named, seen, lacks_any = dict(unused), set[Sidecar](), False
    options = dict(search.roles.headers)  # those that nothing has used
    for place in sidecars.places:
        for stem in search.folders[place.path].audio:
            groups = sidecars.of(place, stem)
            for file in (file for files in groups for file in files):
                seen.add(file)
                unused.pop((file, stem), None)
            timed, texts = _nearest(groups, stem, named, search)
            if search.keeps_scripts and (texts or any(f.ending != ".rttm" for f in timed)):
                turns = [f for files in groups for f in files if f.ending == ".rttm"]
                for file in [f for f in turns if (f, stem) in named][:1]:
                    rows.add_cut(place, stem, file, named[file, stem])
            if timed:
                file = _richest(timed, texts, stem, sidecars)
                rows.add_cut(place, stem, file, timed[file])
                if file.ending == ".textgrid":
                    options.pop("text", None)
                elif timed[file][0].columns or file.ending in (".tsv", ".csv"):
                    options.clear()
            elif texts or not are_named:
                rows.add_whole(place, stem, texts)
                lacks_any |= not texts
    for (file, _), cues in unused.items():
        rows.add_lost(file, cues)
    for file in (f for f in sidecars.files if f not in seen and f.ending not in _NAMING_RECORDINGS):
        with suppress(DataError, UsageError):
            if are_named or file.ending in PARSERS or (lacks_any and _cues_in(file.path, search)):
                rows.add_lost(file, [Cue()])
    if options:
        raise UsageError(
            f"--column {'='.join(options.popitem())} has no use with {search.top}: only a table "
            "has columns, and only text=TIER chooses among a TextGrid's tiers. Leave it out."
        )
    return rows.part(top)


def _cues_in(path: AnyPath, search: Search) -> list[Cue] | None:
    cues = read_table(path, search) if path.suffix.lower() in TABLE_ENDINGS else None
    tier = search.roles.headers.get("text")
    return read_cues(path, search.encoding, tier) if cues is None else cues


def _read(file: Sidecar, search: Search) -> list[Cue] | None:
    """Return a file's cues if it is timed. What keeps it from being read is its only cue."""
    try:
        cues = _cues_in(file.path, search)
    except (DataError, UsageError) as error:
        if isinstance(error, UsageError | UnsettledError) and not why_unreadable(file.path):
            raise  # the user must choose a tier or a column
        return [Cue(problem=with_encoding_option(error))]
    if cues is None and not search.top.is_dir():
        raise DataError(
            f"{file.path} has no timed utterances. If it aligns one clip's words or phones, name "
            "the clip's folder. Otherwise choose its tier or column, with --column text=NAME."
        )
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
                if not _is_alignment(file, cues, texts, search):
                    timed[file] = cues
            elif not texts and file.path in search.unreadable:  # it may be timed
                timed[file] = [Cue(problem=f"{why_unreadable(file.path)}. Restore or remove it")]
        worded = {file: cues for file, cues in timed.items() if file.ending != ".rttm"}
        if worded or texts:
            return worded, texts
        turns = turns or timed
    return turns, {}


def _is_alignment(file: Sidecar, cues: list[Cue], texts: Texts, search: Search) -> bool:
    """Labels of single words are utterances if they were named, or are Audacity's and alone."""
    if file.ending != ".txt" or not are_words_or_phones(cues) or not search.top.is_dir():
        return False
    return bool(texts) or not are_audacitys(read_start(file.path, search.encoding).split("\n"))


def _richest(timed: _Timed, texts: Texts, stem: str, sidecars: Sidecars) -> Sidecar:
    """Choose among the forms of one transcript, and refuse several transcripts."""
    best, *others = sorted(timed, key=lambda file: (*ENDINGS, file.ending).index(file.ending))
    if not (others or texts):
        return best
    said = {file: " ".join(cue.text or "" for cue in cues) for file, cues in timed.items()}
    said |= {file: row["text"] for file, row in texts.items() if row.get("text")}
    letters = {file: _NOT_COMPARED.sub("", folded(text)) for file, text in said.items()}
    if best.ending != ".rttm" and not letters[best] and timed[best][0].problem:
        return best
    for file in said:
        is_retimed = file in timed and file.ending == best.ending and timed[file] != timed[best]
        if is_retimed or letters[file] != letters[best]:
            patterns = _patterns(best, file, stem, sidecars)
            whole = f", or take {file.name} as a whole clip's text with --layout folder"
            raise UsageError(
                f"{best.origin} and {file.origin} are different transcripts of one recording. Name "
                f"the ones to read in place of the folder, as in {patterns}"
                f"{whole if file in texts else ''}."
            )
    return best


def _patterns(one: Sidecar, other: Sidecar, stem: str, sidecars: Sidecars) -> str:
    """Write shell patterns for every transcript that is of one's kind, and not of the other's."""
    if other.ending == one.ending and len(other.name) > len(one.name):  # *.srt has *.de.srt too
        one, other = other, one
    tail = "".join(f".{part}" for part in one.name.split(".")[stem.count(".") + 1 :])
    folders = one.place.prefix.split("/")[:-1]
    top = shlex.quote(str(one.path.parents[len(folders)]))
    if one.place is other.place or one.name != other.name:
        depths = {len(file.place.names) for file in sidecars.files if file.name.endswith(tail)}
        paths = ["*/" * depth for depth in sorted(depths)]
    else:
        own = ("*" if folded(name) in other.place.names else shlex.quote(name) for name in folders)
        paths = ["".join(f"{name}/" for name in own)]
    return printable(" ".join(f"{top}/{path}*{shlex.quote(tail)}" for path in paths))
