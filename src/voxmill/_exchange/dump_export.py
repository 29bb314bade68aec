"""Writing TensorFlowTTS's dump folder."""

import json
import logging
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import Progress
from voxmill._base.split_names import purposes_of
from voxmill._exchange.audio import decoded, missing_audio
from voxmill._exchange.changed_audio import require_unchanged
from voxmill._exchange.dump import KINDS, NORMALISED, NORMALISED_COLUMN, STATISTICS
from voxmill._exchange.lists import left_out_note
from voxmill._exchange.names import (
    file_stem,
    final_path,
    require_features,
    require_statistics,
    write_new,
)
from voxmill._features.base import AUDIO
from voxmill._features.batching import Scaling
from voxmill._features.evaluator import Utterance
from voxmill._features.front_ends import symbols_of
from voxmill._formats.torch_files import npy_bytes
from voxmill._recipes.recipe import evaluator_of, recipe, settings_of
from voxmill._store.store import Store, view_of
from voxmill.dsp._attention import forced_mask

Row = Mapping[str, Any]


def write_dump(store: Store, folder: Path, progress: Progress) -> str:
    """Write each feature that a dump can hold, the statistics, the lists and the mapper."""
    require_features(store, ("tokens", "mel"), "TensorFlowTTS", "tacotron2")
    require_statistics(store, STATISTICS, "TensorFlowTTS")
    features = settings_of(store.recipe).features
    scaling = mel_scaling(store)
    makers: dict[str, Callable[[Row], Array]] = {
        name: lambda row, name=name: row[name]  # type: ignore[misc]
        for name in KINDS
        if name in features and (name != "mel" or scaling)
    }
    if "masks" in features or "durations" in features:
        makers["masks"] = _mask_maker(store)
    lists: dict[str, list[tuple[int, int, str]]] = {"train": [], "valid": []}
    purposes = purposes_of(view_of(store).columns(["split"])["split"].to_pylist())
    for at, row, wave in _rows_and_waves(store):
        stem, split = file_stem(row["id"]), purposes[row["split"]] or file_stem(row["split"])
        lists.setdefault(split, []).append((row.get("split_position") or 0, at, stem))
        arrays = {KINDS[name]: make(row) for name, make in makers.items()}
        arrays[NORMALISED] = scaling.apply(row["mel"]) if scaling else row["mel"]
        if wave is not None:
            arrays[KINDS["audio"]] = wave
        for kind, values in arrays.items():
            write_new(kind.path(folder / split, stem), npy_bytes(values), row["id"])
        progress.advance()
    for split, listed in lists.items():
        stems = np.array([stem for *_, stem in sorted(listed)], str)
        np.save(folder / f"{split}_utt_ids.npy", stems)
    for name in STATISTICS.keys() & store.stats.keys():
        # What is measured on normalised values would not undo their normalisation.
        if name != "mel" or scaling or store.recipe["features.mel.mean"] is not None:
            np.save(folder / STATISTICS[name], _statistics(store, name))
    (folder / "ljspeech_mapper.json").write_text(json.dumps(_mapper(store)), "utf-8")
    return left_out_note(purposes) + _advice(folder, [split for split in lists if lists[split]])


def mel_scaling(store: Store) -> Scaling | None:
    """Return what turns a store's mels into norm-feats, or None if they were imported as such."""
    if store.recipe["features.mel.from_column"] == NORMALISED_COLUMN:
        return None
    mean, std = _statistics(store, "mel")
    return Scaling(mean, std, keep_zeros=False)


def _advice(folder: Path, splits: list[str]) -> str:
    if "train" not in splits:
        return f"It has only {' and '.join(f'{s}/' for s in splits)}, and nothing to train on."
    train, valid = (shlex.quote(final_path(folder, split)) for split in ("train", "valid"))
    advice = f"Give TensorFlowTTS's trainer: --train-dir {train}"
    if "valid" in splits:
        return f"{advice} --dev-dir {valid}"
    return (
        "There is nothing for --dev-dir: export a store with a split named valid, as "
        f"corpus.valid_share makes in a corpus that has no splits of its own.\n{advice}"
    )


def _statistics(store: Store, name: str) -> Array:
    """Return the mean and deviation by which batches are, or would be, normalised."""
    own = store.stats[name]
    mean, std = (store.recipe[f"features.{name}.{key}"] for key in ("mean", "std"))
    figures = np.empty((2, np.size(own.mean)), np.float32)
    figures[0], figures[1] = own.mean if mean is None else mean, own.std if std is None else std
    figures[1, figures[1] == 0] = 1
    return figures


def _mask_maker(store: Store) -> Callable[[Row], Array]:
    features = settings_of(store.recipe).known
    if "masks" in settings_of(store.recipe).features:
        return lambda row: row["masks"].reshape(-1, len(row["tokens"])).T
    looseness = getattr(features.get("guided_attention"), "looseness", 3.5)
    return lambda row: forced_mask(row["durations"], len(row["tokens"]), looseness=looseness).T


def _rows_and_waves(store: Store) -> Iterator[tuple[int, Row, Array | None]]:
    """Yield each row's number, the row, and its wave if the corpus has to give that and can."""
    stored = "audio" in settings_of(store.recipe).features
    if why := None if stored else missing_audio(store):
        logging.getLogger("voxmill").warning(
            f"No waves are written, since {why}. Only vocoders need them; to have them, prepare "
            "the store again from the corpus, with features.audio.enabled=true."
        )
    if stored or why:
        yield from ((at, row, None) for at, row in enumerate(store))
        return
    require_unchanged(store)
    changes = {"kind": "audio", "enabled": True, "whole_frames_of": "mel"}
    evaluator = evaluator_of(recipe(store.recipe, {"features.audio": changes}))
    supplied = store.recipe["features.mel.from_column"] is not None
    for at, samples, rate in decoded(store):
        row, utterance = store[at], Utterance(evaluator, audio=(samples, rate))
        try:
            mel, wave = utterance["mel"], utterance["audio"]
        except DataError as error:
            raise DataError(f"Cannot write the wave of {row['id']!r}: {error}.") from None
        if mel.shape != row["mel"].shape or not (supplied or np.allclose(mel, row["mel"], 0, 1e-3)):
            raise DataError(
                f"The audio of {row['id']!r} in {row[AUDIO]} decodes to other samples here than "
                "where the store was made. Prepare it into a new store."
            )
        yield at, row, wave


def _mapper(store: Store) -> dict[str, Any]:
    text = settings_of(store.recipe).text
    symbols = store.recipe.symbols if text.model else symbols_of(text)
    named = view_of(store).snapshot.manifest.named_speakers
    tables: dict[str, Any] = {
        "symbol_to_id": {symbol: number for number, symbol in enumerate(symbols)},
        "id_to_symbol": dict(enumerate(symbols)),
        "speakers_map": dict(store.speakers) if named else {"ljspeech": 0},
        "processor_name": "LJSpeechProcessor",
    }
    if len(store.speakers) > 1:  # TensorFlowTTS ignores this key
        speakers = view_of(store).columns(["speaker"])["speaker"].to_pylist()
        tables["utterance_speakers"] = dict(zip(map(file_stem, store.ids), speakers, strict=True))
    return tables
