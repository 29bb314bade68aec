"""Whisper's labels: a batch's tokens as its decoder takes them, and the tokens of a window."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._features.tokens import tokens_of
from voxmill._loading.dataset import Dataset
from voxmill._loading.examples import Examples
from voxmill._loading.options import Batch
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._text.base import TextSettings
from voxmill._text.letters import IGNORED
from voxmill._text.tokenizer import TokenizerSettings
from voxmill._text.whisper import MOST_LABELS, MOST_PREVIOUS, TIMESTAMP, WhisperFormat


def is_whisper(recipe: Recipe) -> bool:
    """Say whether a recipe's tokens are those of one of Whisper's tokenisers."""
    return _format_in(settings_of(recipe).text) is not None


def format_of(recipe: Recipe) -> WhisperFormat:
    if (format := _format_in(settings_of(recipe).text)) is None:
        raise UsageError(
            f"The recipe {recipe.name} lacks Whisper's tokens. Prepare the store with the recipe "
            "whisper and a text.model such as openai/whisper-tiny."
        )
    return format


def _format_in(text: TextSettings) -> WhisperFormat | None:
    own = TokenizerSettings.of(text)
    return own.whisper_format() if own else None


def check_labels(dataset: Dataset, field: str) -> None:
    """Refuse tokens that are too long for the decoder, or whose stores lack its format."""
    format, firsts = format_of(dataset.recipe), dataset.starts[:-1]
    for name, ids in zip(dataset.ids(firsts), dataset.read(field, firsts), strict=True):
        check_format(format, name, ids.tolist())
    lengths = dataset.numbers(f"{field}_length")
    if len(rows := np.flatnonzero(lengths > MOST_LABELS + 1)):
        others = f", as do {plural(len(rows) - 1, 'other')}" if len(rows) > 1 else ""
        raise DataError(
            f"The utterance {dataset.ids(rows[:1])[0]!r} has more labels than Whisper's "
            f"{MOST_LABELS} ({lengths[rows[0]] - 1:,}){others}. Leave such rows out with "
            f"store.filter(max_{field}_length={MOST_LABELS + 1})."
        )


def check_speed(examples: Examples) -> None:
    """Refuse to change the speed of rows whose tokens have timestamps, which would stay behind."""
    dataset = examples.dataset
    if not examples.speeds or not is_whisper(dataset.recipe):
        return
    for name, feature in tokens_of(dataset.settings).items():
        if name in examples.fields and feature.column in dataset.column_names:
            texts = dataset.column(feature.column).cast(pa.large_string())
            at = pc.index(pc.match_substring_regex(texts, TIMESTAMP.pattern), True).as_py()
            if at >= 0:
                raise UsageError(
                    f"The utterance {dataset.ids(np.array([at]))[0]!r} has timestamps, which "
                    "augment.speed would make wrong. Pass windows=True, which scales them."
                )


def check_format(format: WhisperFormat, name: str, ids: Sequence[int]) -> None:
    if fault := format.fault(ids):
        needed = ", with text.special_tokens=true" if ids[0] != format.start else ""
        raise DataError(
            f"The tokens of the utterance {name!r} {fault}, so they are not Whisper's labels. "
            f"Run prepare again{needed}, which computes only the tokens."
        )


def decoder_arguments(recipe: Recipe, batch: Batch, field: str) -> dict[str, Array]:
    """Return `labels`, and where rows may have a previous text `decoder_input_ids`.

    The model puts the start of a transcript before the labels by itself. A previous text comes
    before that, so the inputs must then be given too. No loss falls on it, nor on that start.
    """
    format, tokens, lengths = format_of(recipe), batch[field], batch[f"{field}_lengths"]
    starts = batch.get(f"{field}_start", np.zeros_like(lengths))
    for name, row, start, end in zip(batch["id"], tokens, starts, lengths, strict=True):
        check_format(format, name, row[start:end].tolist())
    steps = np.arange(tokens.shape[1])
    is_token = steps < lengths[:, None]
    is_label = is_token & (steps > starts[:, None])
    arguments = {"labels": np.where(is_label[:, 1:], tokens[:, 1:], IGNORED)[:, :MOST_LABELS]}
    if f"{field}_start" in batch:
        inputs = np.where(is_token[:, :-1], tokens[:, :-1], format.end)
        arguments["decoder_input_ids"] = inputs[:, :MOST_LABELS]
    # Only padding is cut off, which `pad_to_multiple` may have taken past the decoder's positions.
    return {key: np.ascontiguousarray(values) for key, values in arguments.items()}


class Part(NamedTuple):
    """A row in a window: its stored tokens, and its place there in seconds."""

    ids: list[int]
    start: float
    end: float


def window_tokens(
    format: WhisperFormat,
    parts: Sequence[Part],
    previous: Sequence[Part],
    *,
    timestamps: bool,
    speed: float,
    room: int,
) -> list[int]:
    """Return a window's tokens, after as much of the `previous` window's text as `room` leaves."""
    transcripts = [each for each in (format.split(part.ids) for part in parts) if each.body]
    if not transcripts:
        return format.join([], [])
    head = transcripts[0].head
    ids = format.join(head, _body(format, parts, timestamps, speed))
    if len(ids) > room:  # the stored tokens always fit, with a space between two rows'
        space = format.pieces.encode(" " * format.is_spaced(head), [])
        words = [[n for n in each.body if n not in format.timestamps] for each in transcripts]
        ids = format.join(head, [n for own in words for n in (*space, *own)][len(space) :])
    most = min(MOST_PREVIOUS, room - len(ids) - 1)
    if most > 0 and (before := _body(format, previous, timestamps, 1)):
        return [format.previous, *before[-most:], *ids]
    return ids


def _body(
    format: WhisperFormat, parts: Sequence[Part], timestamps: bool, speed: float
) -> list[int]:
    """Write rows as the model does: each after a space, and perhaps between two timestamps."""
    ids: list[int] = []
    for part in parts:
        head, body = format.split(part.ids)
        space = " " * format.is_spaced(head)
        for text, start, end in _segments(format, body, part):
            words = format.pieces.encode(space + text, [])
            if timestamps:
                words = [format.timestamp(start / speed), *words, format.timestamp(end / speed)]
            ids += words
    return ids


def _segments(format: WhisperFormat, body: list[int], part: Part) -> list[tuple[str, float, float]]:
    """Return a row's text with its times, cut at any timestamps that it has of its own."""
    segments: list[tuple[str, float, float]] = []
    start, is_open = part.start, False
    for is_time, run in groupby(body, format.timestamps.__contains__):
        if is_time:
            times = [min(part.start + format.seconds(number), part.end) for number in run]
            if is_open:
                segments[-1] = (*segments[-1][:2], times[0])
            start, is_open = times[-1], False
        elif text := format.pieces.decode(run).strip():
            segments.append((text, start, part.end))
            is_open = True
    return segments
