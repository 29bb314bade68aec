"""A recipe's checked settings, and the way to them from a tree of dictionaries and back."""

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec

from voxmill._audio.decoding import AudioSettings
from voxmill._base.errors import SettingError, UsageError, suggest
from voxmill._base.settings import Fraction, NotNegative, Step, Table, fields_of
from voxmill._features import KINDS, kind_name
from voxmill._features.base import Context, Feature, StoredFeature
from voxmill._recipes import constraints
from voxmill._recipes.augment import AugmentSettings
from voxmill._recipes.tree import Tree, convert, flatten, nearest_key, read_table
from voxmill._text import FRONT_ENDS
from voxmill._text.base import LEARN, TextSettings

_Table = TypeVar("_Table", bound=Table)
ShortClips = Literal["reject", "pad", "loop"]  # what becomes of a clip shorter than the crop
_SpeakerIds = dict[str, Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]

_FEATURE_NAME = re.compile(r"[a-z][a-z0-9_]*")
# The other keys of rows and batches, which cannot name a feature.
_RESERVED = {"id", "index", "repeated", "source", "text", "speaker", "speaker_id", "split"}
_RESERVED |= {"samples", "seconds", "audio_file", "raw_text", "split_position", "crop_start"}
# Every recipe lists these text settings, whatever its front end, and so every saved recipe and
# manifest has them. A front end's other settings follow them, in its own recipes only.
_LISTED_TEXT_KEYS = """
    front_end normaliser cleaner symbols vocabulary dictionary heteronyms phoneme_probability
    pronunciation plural transliteration whitespace prepend_space append_space label_map lower_case
    unknown model vocabulary_size language spell_out mend_ipa special_tokens task alignments tier
""".split()


class CorpusSettings(Table, frozen=True, kw_only=True):
    """A recipe's `corpus` table: which utterances a store takes, and how it splits them."""

    max_rejected: Fraction = 0.05
    text_column: str | None = None
    min_seconds: NotNegative = 0.0
    max_seconds: NotNegative | None = None
    valid_share: Fraction = 0.0
    split_seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 42
    statistics: Literal["all", "train"] = "train"
    ctc_subsampling: Step | None = None
    ctc_field: Step = 1
    unnamed_speakers: tuple[tuple[str, str], ...] | None = None  # name, their corpus's folder

    def excludes(self, seconds: float) -> str | None:
        """Say why a clip of this length is left out, if it is."""
        if seconds < self.min_seconds:
            return f"it lasts {seconds:.3f} s, under {self._reason('min_seconds')}"
        if self.max_seconds and seconds > self.max_seconds:
            return f"it lasts {seconds:.3f} s, over {self._reason('max_seconds')}"
        return None

    def _reason(self, key: str) -> str:
        return f"corpus.{key} ({getattr(self, key):g})"


class _NarrowedCorpus(CorpusSettings, frozen=True, kw_only=True):
    """The corpus table, with limits that the rest of the recipe sets, and the reason for each."""

    reasons: dict[str, str]

    def _reason(self, key: str) -> str:
        return self.reasons.get(key) or super()._reason(key)


class BatchSettings(Table, frozen=True, kw_only=True):
    """A recipe's `batch` table: the defaults that it gives a Loader."""

    shortest_first: Annotated[int, msgspec.Meta(ge=0)] = 0
    crop_frames: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None
    short_clips: ShortClips = "reject"


_TABLES: dict[str, type[Table]] = {
    "corpus": CorpusSettings,
    "audio": AudioSettings,
    "text": TextSettings,
    "batch": BatchSettings,
    "augment": AugmentSettings,
}


@dataclass(frozen=True)
class Settings(Context):
    """All of a recipe's settings, resolved against each other and checked.

    `written` has the features as they were given, and `tables` the other tables. `hidden` names
    those of `features` that are stored only for others to be made from.

    Each `with_` method returns a changed copy, which is resolved and checked afresh.
    """

    name: str
    description: str
    corpus: CorpusSettings
    batch: BatchSettings
    augment: AugmentSettings
    speakers: Mapping[str, int]
    written: Mapping[str, Feature]
    tables: Mapping[str, Table]
    hidden: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.tree(),)

    def tree(self) -> Tree:
        """Return every setting, as new nested dictionaries. One that is not set is None."""
        features = {
            name: {"kind": kind_name(feature), **_in_reading_order(feature)}
            for name, feature in self.written.items()
        }
        tables = {name: msgspec.structs.asdict(table) for name, table in self.tables.items()}
        if tables["audio"]["channel"] is None:  # a release that lacks a setting refuses its key
            del tables["audio"]["channel"]
        defaults = {key: field.default for key, field in text_fields().items()}
        listed = {key: defaults.get(key) for key in _LISTED_TEXT_KEYS}
        tables["text"] = listed | {"front_end": self.text.front_end} | tables["text"]
        labels = {"name": self.name, "description": self.description}
        return {**labels, **tables, "features": features, "speakers": dict(self.speakers)}

    def files(self) -> dict[str, str]:
        """Return the files that are named, by their settings' keys."""
        tables = {"text": self.text} | {f"features.{n}": f for n, f in self.features.items()}
        named = {f"{k}.{key}": getattr(t, key) for k, t in tables.items() for key in t.files}
        return {key: file for key, file in named.items() if file is not None}

    def check_files(self) -> None:
        """Raise UsageError if a file that is named is not there."""
        for key, file in self.files().items():
            if Path(file).is_absolute() and not Path(file).exists():
                raise UsageError(f"{key} is {file}, but there is no such file.")

    def with_text(self, text: TextSettings) -> "Settings":
        return self._with({"text": text}, {})

    def with_corpus(self, **changes: Any) -> "Settings":
        return self._with({"corpus": _changed("corpus", self.tables["corpus"], changes)}, {})

    def with_features(self, changes: Mapping[str, Mapping[str, Any]]) -> "Settings":
        """Change features, given each one's new values by its name."""
        changed = {n: _changed(f"features.{n}", self.written[n], changes[n]) for n in changes}
        return self._with({}, changed) if changed else self

    def _with(self, tables: Mapping[str, Table], features: Mapping[str, Feature]) -> "Settings":
        tables, features = {**self.tables, **tables}, {**self.written, **features}
        with prefixed_errors(f"In the recipe {self.name}, ", UsageError):
            return _assemble(self.name, self.description, tables, features, self.speakers)


def _changed(key: str, table: _Table, changes: Mapping[str, Any]) -> _Table:
    fields = fields_of(type(table))
    typed = {n: convert(f"{key}.{n}", value, fields[n].type) for n, value in changes.items()}
    return msgspec.structs.replace(table, **typed)


def _in_reading_order(feature: Feature) -> Tree:
    """Put what a feature is before where it comes from and how it is batched."""
    values = msgspec.structs.asdict(feature)
    last = ("from_column", "stored_as", "max_error", "reject_flat", *feature.batch_settings)
    return dict(sorted(values.items(), key=lambda item: item[0] in last))


def parse(tree: Tree) -> Settings:
    """Read and check a recipe. Values may be strings, as they come from a command line."""
    kinds = _feature_kinds(_subtree(tree, "features"))
    _refuse_unknown_keys(tree, kinds)
    tables = {}
    for key, kind in _TABLES.items():
        values = _subtree(tree, key)
        tables[key] = _read_text(values) if kind is TextSettings else read_table(key, values, kind)
    return _assemble(
        convert("name", tree.get("name", "custom"), str),
        convert("description", tree.get("description", ""), str),
        tables,
        {n: read_table(f"features.{n}", tree["features"][n], kind) for n, kind in kinds.items()},
        MappingProxyType(convert("speakers", _subtree(tree, "speakers"), _SpeakerIds)),
    )


def _subtree(tree: Tree, key: str) -> Tree:
    table = tree.get(key, {})
    if not isinstance(table, dict):
        raise UsageError(f"{key} is a table of settings, and cannot be set to {table!r}.")
    return table


def _feature_kinds(features: Tree) -> dict[str, type[Feature]]:
    """Return each feature's class. One with no kind is likely a misspelling of another's name."""
    for name, table in features.items():
        if not isinstance(table, dict):
            message = f"features.{name} is a table of settings, and cannot be {table!r}."
            if isinstance(table, str) and ":" in table:
                message += " A file never imports code: give this with --set, or in Python."
            raise UsageError(message)
        if not _FEATURE_NAME.fullmatch(name) or name in _RESERVED or "_length" in name:
            raise UsageError(
                f"{name!r} cannot name a feature. Use small letters, digits and underscores, "
                f"without '_length', and none of: {', '.join(sorted(_RESERVED))}."
            )
        if "kind" in table and (kind := str(table["kind"])) not in KINDS:
            raise UsageError(f"features.{name}.kind cannot be {kind!r}. {suggest(kind, KINDS)}")
    kinds = {name: KINDS[table["kind"]] for name, table in features.items() if "kind" in table}
    for name, table in features.items():
        if name not in kinds:
            close = difflib.get_close_matches(name, kinds, n=1)
            setting = next(iter(table), "kind")
            guess = f" Did you mean 'features.{close[0]}.{setting}'?" if close else ""
            raise UsageError(
                f"there is no feature {name!r}.{guess} A new one needs features.{name}.kind, "
                f"which is one of: {', '.join(KINDS)}."
            )
    return kinds


def _refuse_unknown_keys(tree: Tree, kinds: Mapping[str, type[Feature]]) -> None:
    """Raise UsageError for a key that neither a table nor one of these features has."""
    keys = {table: kind.__struct_fields__ for table, kind in _TABLES.items()}
    keys["text"] = tuple(dict.fromkeys([*_LISTED_TEXT_KEYS, *text_fields()]))
    keys |= {f"features.{name}": ("kind", *kind.__struct_fields__) for name, kind in kinds.items()}
    known = ["name", "description", "speakers"]
    known += [f"{table}.{key}" for table in keys for key in keys[table]]
    for key in flatten(tree):
        if key not in known and key not in _TABLES:
            raise UsageError(f"there is no setting {key!r}. {nearest_key(key, known)}")


def front_end_named(name: Any) -> type[TextSettings] | None:
    return next((kind for kind in FRONT_ENDS if kind.front_end == name), None)


def text_fields() -> dict[str, msgspec.structs.FieldInfo]:
    """Return the settings of all the front ends, each as the first that has it declares it."""
    return {key: field for kind in reversed(FRONT_ENDS) for key, field in fields_of(kind).items()}


def split_text_table(values: Mapping[str, Any]) -> tuple[type[TextSettings], Tree, Tree]:
    """Return a text table's class, the values to read it from, and those that do not suit it.

    Another front end's setting suits it only at its default. For an unknown front end, the class
    is one that has the same symbols, which is the nearest that can be known of a later release's.
    """
    name = values.get("front_end", FRONT_ENDS[0].front_end)
    known = front_end_named(name)
    symbols = values.get("symbols")
    alike = (k for k in FRONT_ENDS if symbols in get_args(fields_of(k)["symbols"].type))
    kind = known or next(alike, FRONT_ENDS[0])
    foreign = {key: field for key, field in text_fields().items() if key not in fields_of(kind)}
    if not kind.reads_textgrids and values.get("alignments") != LEARN:
        foreign["alignments"] = text_fields()["alignments"]
    own = {key: value for key, value in values.items() if key not in foreign and key != "front_end"}
    if known is None:
        return kind, own, {"front_end": name}
    unsuited = {key: value for key, value in values.items() if key in foreign}
    for key, value in list(unsuited.items()):
        with suppress(UsageError):
            default = foreign[key].default
            if value is default or convert(key, value, foreign[key].type) == default:
                del unsuited[key]
    return kind, own, unsuited


def _read_text(values: Tree) -> TextSettings:
    kind, own, unsuited = split_text_table(values)
    for key, value in unsuited.items():  # a value that is invalid anyway is refused as that
        names = tuple(each.front_end for each in FRONT_ENDS)
        valid = Literal[names] if key == "front_end" else text_fields()[key].type
        convert(f"text.{key}", value, valid)
        name = kind.front_end
        raise UsageError(f"text.{key} has no use with the front end {name}. Leave it out.")
    return read_table("text", own, kind)


def _assemble(
    name: str,
    description: str,
    tables: Tree,
    written: Mapping[str, Feature],
    speakers: Mapping[str, int],
) -> Settings:
    """Resolve the features against the other tables, and check that all go together."""
    known = {}
    for key, feature in written.items():
        with prefixed_errors(f"features.{key}."):
            known[key] = feature.resolved(tables["audio"], tables["text"])
    settings = Settings(
        name=name,
        description=description,
        **tables,
        tables=MappingProxyType(tables),
        features=MappingProxyType({n: feature for n, feature in known.items() if feature.enabled}),
        known=MappingProxyType(known),
        written=MappingProxyType(written),
        speakers=speakers,
    )
    if not any(isinstance(feature, StoredFeature) for feature in settings.features.values()):
        raise UsageError('there are no features. Add some, or start with: extends = "fastpitch"')
    with prefixed_errors("text."):
        settings.text.check()
    # A feature that is off is checked too if another borrows from it, as pitch borrows frames.
    lenders = {other for each in settings.features.values() for other in each.borrows_from()}
    for key, feature in known.items():
        if feature.enabled or key in lenders:
            with prefixed_errors(f"features.{key}."):
                feature.check(settings)
    # Check what happens at batch time, and add what that needs of a store.
    constraints.check_needs(settings)
    if hidden := constraints.hidden_features(settings):
        features = MappingProxyType({**settings.features, **hidden})
        every = MappingProxyType({**known, **hidden})
        settings = replace(settings, features=features, known=every, hidden=tuple(hidden))
    with prefixed_errors("augment."):
        settings.augment.check(settings, settings.features)
    if settings.batch.crop_frames:
        with prefixed_errors("batch."):
            constraints.check_crop(
                settings, settings.features, "crop_frames", settings.batch.crop_frames
            )
    return replace(settings, corpus=_narrowed(settings))


def _narrowed(settings: Settings) -> CorpusSettings:
    """Return limits that also leave out the clips which no batch could hold."""
    own, rate = settings.corpus, settings.audio.rate
    limits, reasons = msgspec.structs.asdict(own), {}
    crop = settings.batch.crop_frames
    if crop and settings.batch.short_clips != "reject":
        crop = 1
    least = constraints.shortest_clip(settings, crop, "batch.crop_frames")
    if least and least.samples / rate > own.min_seconds:
        limits["min_seconds"], reasons["min_seconds"] = least.samples / rate, least.reason
        if crop and crop > 1 and least != constraints.shortest_clip(settings, None, ""):
            reasons["min_seconds"] += ". To keep it, set batch.short_clips to pad or loop"
    most = constraints.longest_clip(settings)
    if most and most.samples / rate < (own.max_seconds or math.inf):
        limits["max_seconds"], reasons["max_seconds"] = most.samples / rate, most.reason
    return _NarrowedCorpus(**limits, reasons=reasons) if reasons else own


def changed_augment(settings: Settings, changes: Tree, used: Collection[str]) -> AugmentSettings:
    """Return the augment table with changes, checked against the features that are `used`."""
    _refuse_unknown_keys({"augment": changes}, {})
    values = msgspec.structs.asdict(settings.augment) | changes
    augment = read_table("augment", values, AugmentSettings)
    with prefixed_errors("augment."):
        augment.check(settings, used)
    return augment


@contextmanager
def prefixed_errors(prefix: str, kind: type[UsageError] = SettingError) -> Iterator[None]:
    """Say where an error arose, by putting its table or recipe in front of its message."""
    try:
        yield
    except kind as error:
        raise UsageError(f"{prefix}{error}") from None
