"""What a split is for, going by its name."""

import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

SPLITS = {"eval": "eval", "train": "train", "training": "train", "test": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "valid")
# Only after "train": in "no_dev.tsv" or "nb_no_test.tsv", "no" is Norwegian.
_WORDS = "|".join(sorted(SPLITS, key=len, reverse=True))
_EXCEPTED = re.compile(
    rf"(?:(?<=train)|(?<=training))(?:[_-][a-z0-9]+)*?"
    rf"[_-](?:no|non|not|without|wo|minus|excl|excluding)(?:[_-](?:{_WORDS}))+(?![a-z])"
)


def split_named(name: str) -> str | None:
    """Read a split from a name such as "ljs_audio_text_val.txt"."""
    return next(reversed(_splits_named(name)), None)


def _splits_named(name: str) -> list[str]:
    """In Kaldi and ESPnet, train_dev is for validation, and train_no_dev is the rest."""
    words = re.split("[^a-z]+", _EXCEPTED.sub("", name.lower()))
    return [SPLITS[word] for word in words if word in SPLITS]


def purposes_of(splits: Iterable[str | None]) -> dict[str | None, str | None]:
    """Say which splits are for "train", "valid", "test" or "eval", and which for none of them."""
    purposes = {split: _purpose_of(split) if split else "train" for split in dict.fromkeys(splits)}
    if list(purposes.values()) == [None]:  # the only split was chosen, whatever its name
        return dict.fromkeys(purposes, "train")
    # Beside Common Voice's own splits, what is left of `validated` shares their speakers.
    if "validated" in purposes and not any(purposes[split] for split in purposes if split):
        purposes["validated"] = "train"
    return purposes


def splits_to_divide(
    splits: Collection[str | None], chosen: Collection[str], of_store: Collection[str | None]
) -> list[str | None]:
    """Return those of a view's splits from which a training part may be drawn, if there are any.

    These are the training splits, and any of no known purpose that were `chosen` by name. Failing
    those, splits of one held-out purpose may be divided, if they were chosen or are all there is.
    """
    purposes = {split: each for split, each in purposes_of(of_store).items() if split in splits}
    for split in purposes.keys() & chosen:
        if purposes[split] is None:
            purposes[split] = "train"
    found = set(purposes.values())
    if "train" in found:
        return [split for split, purpose in purposes.items() if purpose == "train"]
    is_meant = len(splits) == len(of_store) or all(split in chosen for split in splits)
    return list(purposes) if is_meant and len(found) == 1 and None not in found else []


def in_drawing_order(parts: Iterable[str]) -> list[str]:
    """Sort held-out parts: those for validation, evaluation, testing, and then the others."""
    order = ("valid", "eval", "test", "train", None)
    return sorted(parts, key=lambda part: (order.index(_purpose_of(part)), part))


def _purpose_of(split: str) -> str | None:
    named = set(_splits_named(split))
    if split.lower().startswith("train"):
        named.add("train")
    return next((each for each in ("test", "eval", "valid", "train") if each in named), None)


def training_splits(splits: Iterable[str | None]) -> list[str | None]:
    """Return those of all a corpus's splits that are for training."""
    return [split for split, purpose in purposes_of(splits).items() if purpose == "train"]


def is_training(splits: pa.ChunkedArray) -> pa.ChunkedArray:
    """Say which of a corpus's rows are for training."""
    return are_training([splits])[0]


def are_training(sections: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Say the same of a corpus in sections. What a split is for depends on which others it has."""
    import pyarrow.compute as pc

    names = training_splits(name for splits in sections for name in splits.unique().to_pylist())
    return [pc.is_in(splits, pa.array(names, splits.type)) for splits in sections]
