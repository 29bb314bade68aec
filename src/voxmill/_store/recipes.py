"""Recipes as commands name them, which includes by the path of a store that has one."""

import os
from collections.abc import Mapping
from typing import Any, overload

from voxmill._base.errors import UsageError
from voxmill._recipes.recipe import Recipe, differences, recipe
from voxmill._recipes.toml import builtin_names
from voxmill._storage.paths import PathLike, as_path
from voxmill._store.manifest import is_store
from voxmill._store.store import open_store

Overrides = Mapping[str, Any] | None


def find_recipe(source: Recipe | PathLike, overrides: Overrides = None) -> Recipe:
    """Return a built-in recipe, a file's or a store's, with changes."""
    if (
        isinstance(source, str | os.PathLike)
        and source not in builtin_names()
        and is_store(as_path(source))
    ):
        source = open_store(source).recipe
    return recipe(source, overrides)


def optional_recipe(source: Recipe | PathLike | None, overrides: Overrides) -> Recipe | None:
    if source is None and overrides:
        raise UsageError("--set changes a recipe. Name one with --recipe.")
    return None if source is None else find_recipe(source, overrides)


@overload
def recipes() -> dict[str, str]: ...
@overload
def recipes(name: Recipe | PathLike) -> Recipe: ...
@overload
def recipes(name: Recipe | PathLike, other: Recipe | PathLike) -> dict[str, tuple[Any, Any]]: ...
def recipes(
    name: Recipe | PathLike | None = None, other: Recipe | PathLike | None = None
) -> Recipe | dict[str, Any]:
    """List the built-in recipes, get one recipe, or compare two.

    Args:
        name: A built-in recipe's name, a TOML file, a store's path or a `Recipe`.
        other: A second recipe, in any of those forms, to compare with the first.

    Returns:
        With no argument, a dict of each built-in recipe's description by its name. With one, the
        `Recipe`. With two, a dict of the settings that differ, which maps each dotted key to the
        pair of values. A setting that a recipe lacks is None.

    Examples:
        >>> voxmill.recipes("fastpitch", voxmill.recipe("fastpitch", {"features.mel.bins": 64}))
        {'features.mel.bins': (80, 64)}
    """
    if name is None:
        if other is not None:
            raise UsageError("Comparing takes two recipes. Give `name` as well as `other`.")
        return {each: recipe(each)["description"] for each in builtin_names()}
    if other is None:
        return find_recipe(name)
    return differences(find_recipe(name), find_recipe(other))
