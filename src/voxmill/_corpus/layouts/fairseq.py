"""The lists that fairseq has for wav2vec."""

import re

from voxmill._base.errors import DataError, plural
from voxmill._corpus.corpus import CorpusPart, Row
from voxmill._corpus.layouts.base import Layout, lists_in
from voxmill._corpus.locate import Search, locate_rows
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_FAIRSEQ = re.compile(r"[^\t\n]+\n([^\t\n]+\.\w+\t[0-9]+(\n|\Z))+[^\n]*\n*")


class Fairseq(Layout):
    """wav2vec's lists: a folder, then paths and lengths. A file beside it has the texts."""

    def fits(self, file: AnyPath) -> bool:
        start = read_start(file) if file.suffix == ".tsv" else ""
        first = start.partition("\n")[0].strip()
        return bool(re.search(r"[/\\]|^\.$", first) and _FAIRSEQ.fullmatch(start))

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        names = [name for name in search.folders[folder].files if name.endswith(".tsv")]
        return lists_in(folder, names, search, lambda path, cuts: not cuts and self.fits(path))

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        root, *lines = _without_last_blanks(path, search)
        rows: list[Row] = []
        for number, line in enumerate(lines, 2):
            file = f"{root.strip().rstrip('/')}/{line.partition(chr(9))[0]}".replace("\\", "/")
            own = {"audio_file": file} if line.strip() else {"problem": "it is blank"}
            rows.append({"line": number} | own)
        understood = {"audio": "field 1, in the folder that line 1 names"}
        labels = [path.with_name(path.stem + ending) for ending in (".wrd", ".ltr", ".phn")]
        if label := next((f for f in labels if f.name in search.folders[path.parent].names), None):
            texts = _without_last_blanks(label, search, least=len(rows))
            if len(texts) != len(rows):
                raise DataError(
                    f"{label} has {plural(len(texts), 'line')}, and {path.name} has "
                    f"{plural(len(rows), 'clip')}. They go by their order, so write both again."
                )
            for row, text in zip(rows, texts, strict=True):
                spelled = text.replace(" ", "").replace("|", " ")
                row["text"] = (spelled if label.suffix == ".ltr" else text).strip()
            understood["text"] = f"the lines of {label.name}"
        return locate_rows(rows, path, search, understood)


def _without_last_blanks(path: AnyPath, search: Search, least: int = 1) -> list[str]:
    lines = split_lines(path, search.encoding)
    while len(lines) > least and not lines[-1].strip():
        lines.pop()
    return lines
