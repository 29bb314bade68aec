"""The options that every command which reads a corpus shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from voxmill._base.errors import UsageError
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.join_tables import JoinSource, JoinTable, read_join_tables
from voxmill._corpus.reading import CorpusSource, FoundCorpus, find_corpus
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import checked_encoding

ColumnOrder = str | Iterable[str] | None
ColumnRoles = str | Iterable[str] | Mapping[str, str] | None


@dataclass(frozen=True)
class ReadOptions:
    """How a corpus is to be read: the arguments of `prepare` that have these names."""

    layout: str | None = None
    root: PathLike | None = None
    run_commands: bool = False
    columns: ColumnOrder = None
    column: ColumnRoles = None
    encoding: str | None = None
    join: JoinSource = None

    def read(self, corpus: CorpusSource, settings: Settings | None = None, **how: bool) -> Corpus:
        found = self.find(corpus, settings, **how)
        return found if isinstance(found, Corpus) else found.read()

    def find(
        self,
        corpus: CorpusSource,
        settings: Settings | None = None,
        *,
        needs_audio: bool = True,
        allow_unreadable: bool = True,
        keeps_scripts: bool = False,
    ) -> FoundCorpus | Corpus:
        """Find a corpus, for a recipe if there is one: it may choose a channel, or the text."""
        return find_corpus(
            corpus,
            layout=self.layout,
            root=self.root,
            run_commands=self.run_commands,
            columns=self.columns,
            column=self.column,
            encoding=self.encoding,
            channel=settings.audio.channel if settings else None,
            finds_text=not (settings and settings.corpus.text_column),
            needs_audio=needs_audio,
            allow_unreadable=allow_unreadable,
            keeps_scripts=keeps_scripts,
        )

    def join_tables(self) -> list[JoinTable]:
        """Read the tables to join, which wait until the corpus has the ids that users know."""
        return read_join_tables(self.join, checked_encoding(self.encoding))

    def refuse_with(self, source: str, *, but: str = "") -> None:
        """Refuse the options that are about lists, for a source that has none."""
        for name in ("columns", "column", "encoding", "join"):
            if name != but and getattr(self, name) is not None:
                raise UsageError(f"--{name} has no use with {source}. Leave it out.")
