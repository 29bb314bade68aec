"""Text with one sentence to a line, for a language model. It is never in memory all at once."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import check_text, read_blocks, read_start

NAME = "text"
_JSON = re.compile(r'\s*(\[?\s*\{\s*"|"\w+":|[][{},]+$)')


def is_plain_text(path: AnyPath, encoding: str = "utf-8") -> bool:
    """Say whether a file is no manifest, table or archive, nor a list with '|' in its lines."""
    if not path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".parquet", ".tar", ".scp"):
        return False
    lines = [line for line in read_start(path, encoding).split("\n") if line.strip()]
    listed = [line for line in lines if "|" in line or _JSON.match(line)]
    return 2 * len(listed) <= max(0, len(lines) - 1)


@dataclass(frozen=True)
class PlainText:
    """Some text files, whose lines are read afresh each time that they are wanted."""

    paths: list[AnyPath]
    encoding: str = "utf-8"

    def __iter__(self) -> Iterator[str]:
        for block in (block for path in self.paths for block in read_blocks(path, self.encoding)):
            try:
                yield from (line.decode() for line in block.splitlines())
            except UnicodeDecodeError:
                self.refuse()

    def refuse(self) -> None:
        """Raise the error that names the first line that is not text."""
        for path in self.paths:
            check_text(path, self.encoding)
