"""What a column may be for, what people call it, and the options that say which is which."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from voxmill._base.errors import UsageError, suggest

# What people call the column of each role, the preferred name first.
ROLES = {
    "audio": "audio_filepath audio_file audio_path audio_filename wav_filename wav_path wav_file "
    "audio wav file_name filename file_path filepath file path clip recording",
    "id": "id utt_id utterance_id uttid utt key __key__ segment_id audio_id clip_id name",
    "normalised": "normalized_text text_normalized normalised_text normalized_transcription "
    "normalized normalised",
    "text": "text transcript transcription sentence txt wrd words utterance raw_text original_text",
    "speaker": "speaker speaker_name speaker_id spk spk_id client_id spk_name speakerid spkid",
    "split": "split",
    "start": "audio_start offset start start_time begin begin_time starttime",
    "end": "audio_end end end_time stop stop_time endtime",
    "duration": "duration",
    "channel": "audio_channel channel_selector channel channel_id channel_index channel_idx "
    "channel_number channel_no chan",
}
NO_COLUMN = "-"
MOST_COLUMNS = 1000
_ROLE_OF = {name: role for role, names in ROLES.items() for name in names.split()}
_OFFERED = "audio id text speaker language split start end channel".split()
_UNITS = {"s": "s|secs?|seconds", "ms": "ms|msecs?|millis|milliseconds", "samples": "samples?"}
_WITH_UNIT = re.compile(
    r"((?:start|begin|end|stop|offset|duration)(?:_time)?)[_(\[]+"
    rf"(?:{'|'.join(f'(?P<{unit}>{words})' for unit, words in _UNITS.items())})[)\]]?"
)


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(plain_name(name)) if len(name) < 40 else None


def plain_name(name: str) -> str:
    """Turn "File Name" and "fileName" into "file_name", and "Start (s)" into "start"."""
    return _name_and_unit(name)[0]


def unit_of(name: str) -> str | None:
    """Return "s", "ms" or "samples", if the name of a column of times ends in a unit."""
    return _name_and_unit(name)[1]


@lru_cache(1024)
def _name_and_unit(name: str) -> tuple[str, str | None]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    plain = re.sub(r"[\s.-]+", "_", parted).lower()
    timed = _WITH_UNIT.fullmatch(plain)
    return (timed[1], timed.lastgroup) if timed else (plain, None)


@dataclass(frozen=True)
class RoleOptions:
    """What the user said of a list's columns."""

    columns: tuple[str, ...] = ()  # a name for each field of a list, in order
    headers: Mapping[str, str] = field(default_factory=dict)  # the column that has each role
    finds_text: bool = True  # by the columns' contents, if no name says which it is
    form: str | None = None  # the label of a well-known list, if `--layout` gave one

    @classmethod
    def parse(
        cls,
        columns: str | Iterable[str] | None,
        column: str | Iterable[str] | Mapping[str, str] | None,
    ) -> Self:
        """Check `--columns` and `--column`, or the keywords of those names."""
        names = columns.split(",") if isinstance(columns, str) else columns or ()
        options = cls(tuple(str(name).strip() for name in names), _headers(column))
        named = [name for name in options.columns if name != NO_COLUMN]
        if options.columns and options.headers:
            raise UsageError("--columns names every column, so --column has no use. Give just one.")
        if "" in named or len(set(named)) < len(named):
            advice = f"Give each field a name of its own, or {NO_COLUMN} to skip it."
            raise UsageError(f"--columns has an empty name, or one name twice. {advice}")
        if options.columns and not {"audio", "id"} & set(map(role_of, named)):
            advice = "Say which field names the clip, as in --columns audio,speaker,-,text."
            raise UsageError(f"--columns has no audio. {advice}")
        return options

    @property
    def are_given(self) -> bool:
        return bool(self.columns or self.headers)


def _headers(column: str | Iterable[str] | Mapping[str, str] | None) -> dict[str, str]:
    if isinstance(column, Mapping):
        column = [f"{role}={header}" for role, header in column.items()]
    headers: dict[str, str] = {}
    for given in [column] if isinstance(column, str) else column or ():
        role, _, header = (part.strip() for part in str(given).partition("="))
        if not header:
            raise UsageError(f"--column {given} names no column. Write it as in text=label.")
        if role not in (*ROLES, "language") and not unit_of(role):
            raise UsageError(f"--column {given}: {role!r} is no role. {suggest(role, _OFFERED)}")
        if plain_name(role) in map(plain_name, headers):
            raise UsageError(f"--column gives {role} twice. Leave one out.")
        headers[role] = header
    return headers
