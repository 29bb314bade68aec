"""Moved."""

from voxmill._recipes.toml import builtin_names, extends_another, to_toml, toml_value  # noqa: F401  # MOVED  # noqa: F401  # MOVED
