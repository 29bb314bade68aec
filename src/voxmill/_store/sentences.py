from voxmill._store.manifest import LEXICON  # noqa: F401  # MOVED
from voxmill._store.plain_text import SPLITS, WORDS, to_arrow  # noqa: F401  # MOVED
from voxmill._store.snapshot import Snapshot as snapshot_of  # noqa: F401  # MOVED


class _IsPlainText(type):  # MOVED: ask snapshot.plain_text
    def __instancecheck__(cls, snapshot: object) -> bool:
        return getattr(snapshot, "plain_text", None) is not None


class Sentences(metaclass=_IsPlainText):  # MOVED: ask snapshot.plain_text
    pass
