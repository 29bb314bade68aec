"""How the last run spelled each text. A store's contents never depend on this file."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._features.text_settings import TextSettings
from voxmill._features.wording import Spelled, rule_versions
from voxmill._storage.files import write_atomically
from voxmill._storage.named_files import File
from voxmill._storage.paths import AnyPath

_NAME = "spellings.cache"
_SEAL = 32  # bytes at its start: a checksum of the rules and of the rest


class SpellingCache:
    """One that is damaged, or is for other rules, counts as empty. `used` is this run's part."""

    def __init__(self, store: AnyPath, text: TextSettings) -> None:
        settings = text.non_defaults(ignoring=["alignments"])
        self._path = store / _NAME
        self._rules = fingerprint([settings, rule_versions(text)]).encode()
        self._saved: Spelled = {}
        self.used: Spelled = {}
        with suppress(OSError, msgspec.DecodeError):
            data = self._path.read_bytes()
            if self._seal(data[_SEAL:]) == data[:_SEAL]:
                self._saved = msgspec.msgpack.decode(data[_SEAL:], type=Spelled)

    def spelling(self, written: str, spell: Callable[[str], str]) -> str:
        if (key := hash64(written)) in self._saved:
            self.used[key] = self._saved[key]
        elif key not in self.used:
            spelled = spell(written)
            self.used[key] = None if spelled == written else spelled
        return written if (known := self.used[key]) is None else known

    def labels(self, file: File, read: Callable[[File], list[str]]) -> list[str]:
        """Return a TextGrid's labels, none of which has a line end."""
        key = hash64(file.data)
        lines = self.used[key] = self._saved.get(key) or "\n".join(read(file))
        return lines.split("\n")

    def save(self) -> None:
        if self.used != self._saved:
            data = msgspec.msgpack.encode(dict(sorted(self.used.items())))
            write_atomically(self._path, self._seal(data) + data)

    def _seal(self, data: bytes) -> bytes:
        return digest(self._rules + data).encode()
