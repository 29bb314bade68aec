"""The Loader's `windows`: a recording's neighbouring rows, joined as Whisper was trained on them.

`Windows` is a dataset whose positions are windows, so plans, ranks and resuming need not know.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta, structs

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, suggest
from voxmill._base.settings import Fraction, Table
from voxmill._features.audio import waveform_of
from voxmill._features.base import RAW_TEXT, TEXT, RowRandom
from voxmill._features.tokens import tokens_of
from voxmill._loading.dataset import Dataset
from voxmill._loading.examples import SAMPLES, Examples
from voxmill._loading.neighbours import neighbours_of
from voxmill._loading.options import Batch, BatchOption
from voxmill._loading.whisper import (
    Part,
    check_format,
    check_labels,
    check_speed,
    format_of,
    window_tokens,
)
from voxmill._recipes.recipe import evaluator_of
from voxmill._recipes.tree import read_table
from voxmill._store.view import View
from voxmill._text.whisper import MOST_LABELS, MOST_PREVIOUS, SECONDS, TIMESTAMP
from voxmill.dsp._framing import FixedFraming

_LONGEST_PAUSE = 5.0  # seconds. After a longer one, what was said last is not known
_ADDED = 4  # tokens that a row may gain in a window: two timestamps, and two by a leading space


class WindowSettings(Table, frozen=True, kw_only=True):
    """The chance that a window has `timestamps` or a `previous_text`, and the share of silence."""

    timestamps: Fraction = 0.5
    previous_text: Fraction = 0.5
    no_speech: Annotated[float, Meta(ge=0, le=0.9)] = 0.0


def windowed(dataset: Dataset, given: Any, *, pack: Any, prompt: Any) -> Dataset:
    """Return the dataset that the Loader's argument asks for."""
    if given is False or given is None:
        return dataset
    if given is not True and not isinstance(given, Mapping):
        raise UsageError(
            f"windows is {given!r}, but must be True, False or settings such as "
            "{'timestamps': 0.5}."
        )
    if pack or prompt is not None:
        raise UsageError(
            "windows has its own way to join rows and to prompt. Leave out pack and prompt."
        )
    changes, known = {} if given is True else given, WindowSettings.__struct_fields__
    for key in changes.keys() - known:
        raise UsageError(f"windows has no setting {key!r}. {suggest(str(key), known)}")
    numbers = {key: float(v) if isinstance(v, bool) else v for key, v in changes.items()}
    return Windows(dataset, read_table("windows", numbers, WindowSettings))


class _Partition(NamedTuple):
    """Windows of a view's rows. Window i has the next `counts[i]` of `members`: none if silent."""

    members: Array  # positions, by recording and time
    offsets: Array  # each one's first sample in its window
    counts: Array
    has_previous: Array  # whether the window before holds what was said just before


class Windows(Dataset):
    """The windows of another dataset's `rows`, which are the same in every epoch.

    Its views hold each window's first row, which gives it a speaker, columns and random numbers.
    A length of tokens is the most that any epoch can draw.
    """

    def __init__(self, rows: Dataset, drawn: WindowSettings) -> None:
        self.rows, self.drawn, self.format = rows, drawn, format_of(rows.recipe)
        settings = rows.settings
        self.token_fields = list(tokens_of(settings))
        for name in self.token_fields:
            check_labels(rows, name)
        spans = (
            each.total for each in settings.framings.values() if isinstance(each, FixedFraming)
        )
        self.most_samples = min([SECONDS * settings.audio.rate, *spans])
        self._frame = self.format.head_length + 2  # with <|notimestamps|> and the end
        self._refuse_what_is_no_clip()

        parts = [self._partition(view) for view in rows.views]
        moved = [
            p._replace(members=p.members + at)
            for p, at in zip(parts, rows.starts[:-1], strict=True)
        ]
        self._members, self._offsets, self._counts, self.has_previous = map(
            np.concatenate, zip(*moved, strict=True)
        )
        self._firsts = np.cumsum(self._counts) - self._counts
        views = [view.take(_first_rows(p)) for view, p in zip(rows.views, parts, strict=True)]
        quotas = None
        if rows.quotas is not None:  # each store gives as many rounds of its rows as before
            sizes = zip(rows.quotas, rows.views, views, strict=True)
            quotas = [max(1, round(quota * len(own) / len(view))) for quota, view, own in sizes]
        super().__init__(views, quotas, rows.pinned)

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, (self.rows, self.drawn)

    def _refuse_what_is_no_clip(self) -> None:
        samples = self.rows.numbers(SAMPLES)
        if len(bad := np.flatnonzero((samples > self.most_samples) | (samples == 0))[:1]):
            rate = self.rows.settings.audio.rate
            raise DataError(
                f"The utterance {self.rows.ids(bad)[0]!r} has {samples[bad[0]] / rate:.2f} s of "
                f"audio, and a window needs some, up to {self.most_samples / rate:g} s. Leave such "
                f"rows out with store.filter(min_samples=1, max_samples={self.most_samples})."
            )

    def _partition(self, view: View) -> _Partition:
        """Fill each window with rows, until the next would pass its length or its labels' limit."""
        rate = self.rows.settings.audio.rate
        members, follows, starts = neighbours_of(view)
        samples = view.numbers(SAMPLES)[members].astype(np.int64)
        gaps = np.diff(np.rint(starts * rate).astype(np.int64)) - samples[:-1]
        gaps = np.concatenate([[0], np.maximum(gaps, 0)])
        # On one line of time, a row that follows none lies too far on to share a window.
        ends = np.cumsum(samples + np.where(follows, gaps, self.most_samples))
        begins = ends - samples
        limits = ends.searchsorted(begins + self.most_samples, "right")
        for name in self.token_fields:
            sizes = self._token_sizes(view.numbers(f"{name}_length")[members])
            totals = np.cumsum(sizes)
            room = MOST_LABELS + 1 - self._frame
            limits = np.minimum(limits, totals.searchsorted(totals - sizes + room, "right"))
        next_firsts, bounds = np.maximum(limits, np.arange(len(members)) + 1).tolist(), [0]
        while bounds[-1] < len(members):
            bounds.append(next_firsts[bounds[-1]])
        firsts, counts = np.array(bounds[:-1]), np.diff(bounds)
        has_previous = follows[firsts] & (gaps[firsts] <= _LONGEST_PAUSE * rate)
        share = self.drawn.no_speech
        silent = (0, max(round(len(firsts) * share / (1 - share)), 1) if share else 0)
        offsets = begins - np.repeat(begins[firsts], counts)
        return _Partition(members, offsets, np.pad(counts, silent), np.pad(has_previous, silent))

    def _token_sizes(self, stored: Array) -> Array:
        """Return the tokens that rows take in a window, given how many they have alone."""
        return np.asarray(np.maximum(stored.astype(np.int64) - self._frame, 0) + _ADDED)

    @cached_property
    def identity(self) -> str:
        return self.rows.identity

    @cached_property
    def _lengths(self) -> dict[str, Array]:
        """The columns that count a window's samples, frames and tokens."""
        lasts = self._firsts + self._counts - 1
        ends = self._offsets[lasts] + self.rows.numbers(SAMPLES)[self._members[lasts]]
        samples = np.where(self._counts > 0, ends, self.most_samples)
        settings = self.settings
        lengths = dict.fromkeys(settings.counting("samples"), samples)
        lengths |= {name: framing.counts(samples) for name, framing in settings.framings.items()}
        for name in self.token_fields:
            sizes = self._token_sizes(self.rows.numbers(f"{name}_length")[self._members])
            totals = np.concatenate([[0], np.cumsum(sizes)])
            own = totals[lasts + 1] - totals[self._firsts]
            if self.drawn.previous_text:
                own += self.has_previous * (1 + np.minimum(np.roll(own, 1), MOST_PREVIOUS))
            lengths[name] = np.minimum(own + self._frame, MOST_LABELS + 1)
        return {SAMPLES: samples} | {f"{name}_length": each for name, each in lengths.items()}

    def numbers(self, column: str, positions: Array | None = None) -> Array:
        if (lengths := self._lengths.get(column)) is None:
            return super().numbers(column, positions)
        return lengths if positions is None else lengths[positions]

    def column(self, name: str, positions: Array | None = None) -> pa.Array:
        positions = np.arange(len(self)) if positions is None else positions
        if name in self._lengths:
            return pa.array(self.numbers(name, positions))
        if name == "seconds":
            return pa.array(self.numbers(SAMPLES, positions) / self.settings.audio.rate)
        read = (self.settings.stored[each].columns() for each in self.token_fields)
        if name not in {TEXT, RAW_TEXT}.union(*read):
            return super().column(name, positions)
        places, bounds = self._places(positions)
        texts = self.rows.column(name, self._members[places]).cast(pa.large_string()).fill_null("")
        space = pa.scalar(" ", pa.large_string())
        joined = pc.binary_join(pa.LargeListArray.from_arrays(bounds, texts), space)
        gaps = rf"(?:\s|{TIMESTAMP.pattern}){{2,}}|{TIMESTAMP.pattern}"
        return pc.utf8_trim_whitespace(pc.replace_substring_regex(joined, gaps, " "))

    def member_ids(self, positions: Array) -> list[list[str]]:
        places, bounds = self._places(positions)
        ids = self.rows.ids(self._members[places]) if len(places) else []
        return [ids[start:end] for start, end in pairwise(bounds)]

    def row(self, position: int) -> Mapping[str, Any]:
        return {"id": self.member_ids(np.array([position]))[0]}  # every field is computed

    def read(self, name: str, positions: Array) -> list[Array]:
        """Return windows of samples or of a spectrogram's frames. Between two rows is silence."""
        if name in self.token_fields:
            return super().read(name, positions)
        places, bounds = self._places(positions)
        values = self.rows.read(name, self._members[places]) if len(places) else []
        framing = self.settings.framings.get(name)
        offsets = np.rint(self._offsets[places] / (framing.hop if framing else 1)).astype(np.int64)
        lengths, windows = self.numbers(f"{name}_length", positions).tolist(), []
        for (start, end), length in zip(pairwise(bounds), lengths, strict=True):
            placed = list(zip(offsets[start:end].tolist(), values[start:end], strict=True))
            if framing:
                windows.append(self._joined_frames(name, placed, length))
            else:
                windows.append(np.zeros(length, np.float32))
                for at, samples in placed:
                    windows[-1][at : at + len(samples)] = samples
        return windows

    def expect(self, name: str, positions: Array) -> None:
        if name in self.token_fields and self.drawn.previous_text:
            positions = np.concatenate([positions, positions[self.has_previous[positions]] - 1])
        self.rows.expect(name, self._members[self._places(positions)[0]])

    def _joined_frames(self, name: str, placed: list[tuple[int, Array]], length: int) -> Array:
        """Lay spectrograms out. Where two have a frame, each bin takes the louder one's value."""
        frames = np.full((length + 1, *self.stored_shapes[name]), -np.inf, np.float32)
        for at, own in placed:
            place = frames[at : min(at + len(own), length)]
            np.maximum(place, own[: len(place)], out=place)
        # The frame after the last becomes silence, which is raised to the window's dynamic range.
        finish = evaluator_of(self.recipe).finisher(name)
        assert finish is not None
        finish(frames[None], np.array([length]))
        return np.asarray(np.maximum(frames[:-1], frames[-1], out=frames[:-1]))

    def parts(self, name: str, positions: Array) -> list[list[Part]]:
        """Return the tokens and the times of each window's rows."""
        places, bounds = self._places(positions)
        if not len(places):
            return [[] for _ in positions]
        rows, rate = self._members[places], self.settings.audio.rate
        ids = [each.tolist() for each in self.rows.read(name, rows)]
        for utterance, own in zip(self.rows.ids(rows), ids, strict=True):
            check_format(self.format, utterance, own)
        starts = self._offsets[places]
        ends = starts + self.rows.numbers(SAMPLES, rows)
        parts = list(map(Part, ids, (starts / rate).tolist(), (ends / rate).tolist()))
        return [parts[start:end] for start, end in pairwise(bounds)]

    def _places(self, positions: Array) -> tuple[Array, Array]:
        """Return where some windows' rows are among the members, and each window's bounds there."""
        counts = self._counts[positions]
        bounds = np.concatenate([[0], np.cumsum(counts)])
        skips = np.repeat(self._firsts[positions] - bounds[:-1], counts)
        return np.arange(bounds[-1]) + skips, bounds


def _first_rows(partition: _Partition) -> Array:
    """Return each window's first row. Silent ones borrow rows from all over the view."""
    members, _, counts, _ = partition
    firsts, is_silent = np.cumsum(counts) - counts, counts == 0
    firsts[is_silent] = np.linspace(0, len(members) - 1, is_silent.sum())
    return np.asarray(members[firsts])


class WindowExamples(Examples):
    """The examples of `Windows`, whose tokens are drawn afresh in each epoch."""

    dataset: Windows

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        dataset = self.dataset
        settings = dataset.settings
        if self.crop:
            raise UsageError("A crop would cut a window off from its labels. Pass crop=False.")
        joinable = [
            name
            for name, feature in settings.stored.items()
            if name in (*dataset.token_fields, waveform_of(settings))
            or feature.on_the_fly
            or (
                settings.axes[name].of == name
                and isinstance(settings.framings.get(name), FixedFraming)
            )
        ]
        if others := [name for name in self.sized_by if name not in joinable]:
            raise UsageError(
                f"Windows cannot join the rows' {others[0]}, but only their audio, Whisper's "
                f"spectrogram and tokens. Leave it out, as in fields={joinable}."
            )
        if self.speeds:
            self.speeds = replace(self.speeds, most=min(self.speeds.most, dataset.most_samples))

    def compute(self, rows: Array, epoch: int | Array) -> dict[str, list[Array]]:
        values = super().compute(rows, epoch)
        for name in self.sized_by:
            if name in self.dataset.token_fields:
                values[name] = self._tokens(name, rows, self.row_random(rows, epoch))
            elif name not in values:
                values[name] = self.dataset.read(name, rows)
        return values

    def _tokens(self, name: str, rows: Array, row_random: RowRandom) -> list[Array]:
        windows, drawn = self.dataset, self.dataset.drawn
        for_timestamps, for_previous = row_random.uniform("windows", 2)
        prompted = windows.has_previous[rows] & (for_previous < drawn.previous_text)
        previous = iter(windows.parts(name, rows[prompted] - 1))
        speeds = windows.numbers(SAMPLES, rows) / self.lengths(SAMPLES, rows, row_random)
        room = self.longest(name, rows)
        tokens = (
            window_tokens(
                windows.format,
                parts,
                next(previous) if prompted[at] else [],
                timestamps=for_timestamps[at] < drawn.timestamps,
                speed=float(speeds[at]),
                room=int(room[at]),
            )
            for at, parts in enumerate(windows.parts(name, rows))
        )
        return [np.array(ids, np.int32) for ids in tokens]


def examples_of(dataset: Dataset, *arguments: Any, **options: Any) -> Examples:
    """Return the examples of a dataset of windows, or of rows."""
    if isinstance(dataset, Windows):
        return WindowExamples(dataset, *arguments, **options)
    check_speed(examples := Examples(dataset, *arguments, **options))
    return examples


class WindowKeys(BatchOption):
    """The option that windows bring: lists of ids, and where each transcript starts."""

    def __init__(self, dataset: Dataset) -> None:
        self._windows = dataset if isinstance(dataset, Windows) else None
        self.is_on = self._windows is not None

    def state(self) -> dict[str, Any]:
        return {"windows": None if self._windows is None else structs.asdict(self._windows.drawn)}

    def finish(self, batch: Batch, row_random: RowRandom) -> None:
        windows = self._windows
        assert windows is not None
        batch["id"] = windows.member_ids(batch["index"])
        if windows.drawn.previous_text:
            for name in batch.keys() & windows.token_fields:
                batch[f"{name}_start"] = (batch[name] == windows.format.start).argmax(axis=1)
