"""Moved."""

# ruff: noqa
from voxmill._recipes.recipe import Statistics, read_files  # MOVED
from voxmill._recipes.toml import as_local_file  # MOVED
