"""The VCTK corpus."""

from voxmill._corpus.corpus import Part, Row, columns_of, to_table
from voxmill._corpus.layouts.base import Layout, read_transcript
from voxmill._corpus.locate import Search, split_audio_name
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import numbered_lines


class Vctk(Layout):
    """`txt/<speaker>/` beside `wav48/<speaker>/`, or `wav48_silence_trimmed/` since 0.92."""

    has_lists = False
    warns_of_unlisted_audio = False  # of a clip's two microphones, only the first is taken

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        has_texts = "txt" in search.folders[folder].folders
        return [folder] if has_texts and _audio_folder(folder, search) else []

    def read(self, path: AnyPath, search: Search) -> Part:
        audio = _audio_folder(path, search)
        speakers = _speakers(path)
        rows: dict[str, Row] = {}
        for speaker in search.folders[path / audio].folders:
            texts = search.folders[path / "txt" / speaker]
            for file in search.folders[path / audio / speaker].files:
                stem, ending = split_audio_name(file)
                name = stem.removesuffix("_mic1").removesuffix("_mic2")
                if ending and name not in rows:
                    where = f"{audio}/{speaker}/{file}"
                    row = {"id": name, "audio_file": where, "origin": where, "speaker": speaker}
                    rows[name] = row | speakers.get(speaker.lstrip("p"), {})
                    if text := texts.named(f"{name}.txt"):
                        rows[name] |= read_transcript(path / "txt" / speaker / text)
        return Part(path, to_table(columns_of(rows.values())))


def _audio_folder(folder: AnyPath, search: Search) -> str:
    names = (name for name in search.folders[folder].folders if name.startswith("wav"))
    return next((name for name in names if search.folders[folder / name].folders), "")


def _speakers(folder: AnyPath) -> dict[str, dict[str, str]]:
    path = folder / "speaker-info.txt"
    rows = [line.split() for _, line in numbered_lines(path)] if path.is_file() else []
    keys = ("age", "gender", "accent")
    return {row[0].lstrip("p"): dict(zip(keys, row[1:], strict=False)) for row in rows}
