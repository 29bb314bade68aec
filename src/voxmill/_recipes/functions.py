"""The users' functions among a recipe's overrides, and the settings that stand for them."""

from collections.abc import Mapping
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._features.user import text_function
from voxmill._features.user.functions import Function, load
from voxmill._recipes.schema import Settings
from voxmill._recipes.tree import Tree, flatten, means_none

Functions = Mapping[str, tuple[str, Function]]  # users' functions and hashes, by their keys


def with_functions(
    overrides: Mapping[str, Any], held: Functions, tree: Tree
) -> tuple[Tree, Functions]:
    """Return the overrides with settings in place of each function, and the recipe's functions.

    Only an override imports code. A recipe's file never does.
    """
    given = flatten(overrides)
    flat: Tree = {}
    functions = {key: each for key, each in held.items() if key not in given}
    kinds = {
        key.split(".")[1]: kind
        for key, kind in (flatten(tree) | given).items()
        if key.startswith("features.") and key.endswith(".kind")
    }
    spectrograms = [name for name, kind in kinds.items() if kind == "spectrogram"]
    named = {key.split(".")[1]: given[key] for key in given if _names_feature(key)}
    features = {name for name, value in (kinds | named).items() if not means_none(value)}
    for key, value in given.items():
        if key == text_function.KEY and not means_none(value):
            rewriter = text_function.TextFunction.of(value)
            functions[key] = rewriter.code(), rewriter
            flat |= rewriter.settings()
            continue
        is_feature = _names_feature(key)
        if is_feature and isinstance(value, str) and ":" in value:
            value = load(value)
        if is_feature and callable(value) and not isinstance(value, Function):
            raise UsageError(f"{key} is a bare function. Put @voxmill.feature(shape=...) over it.")
        if not isinstance(value, Function):
            flat[key] = value
            continue
        for other, (_, function) in functions.items():
            if function.is_mistaken_for(value):
                raise UsageError(
                    f"{other} and {key} have the same code, and differ only in objects that cannot "
                    "be hashed, such as models. Give each a version of its own."
                )
        functions[key] = value.code(), value
        table = value.table(spectrograms, features - {key.split(".")[1]})
        is_counts = table.get("integers") and not table["step"]
        if key == "features.durations" and is_counts and kinds.get(table["follows"]) == "tokens":
            table["sums_to"] = given.get(f"{key}.sums_to", next(iter(spectrograms), None))
        flat |= flatten(table, f"{key}.")
    return flat, functions


def _names_feature(key: str) -> bool:
    return key.startswith("features.") and key.count(".") == 1


def refuse_shared_hashes(settings: Settings, functions: Functions) -> None:
    """Refuse a function that has the hash of another, which a store or file knows only by that."""
    given = {code: key for key, (code, _) in functions.items()}
    tables = settings.tree()["features"] if given else {}
    for name, table in tables.items():
        key = given.get(table.get("code"))
        if key and table["enabled"] and f"features.{name}" not in functions:
            raise UsageError(
                f"{key} has the same code as features.{name}, whose function may be another. "
                f"Give that of features.{name} too, and if they differ, each a version of its own."
            )


def keeps_hashes(changes: Tree, before: Tree) -> bool:
    """Say whether the functions among some changes are those that a recipe already named."""
    return all(before.get(key) == changes[key] for key in changes if key.endswith("code"))
