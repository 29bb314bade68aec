"""Moved."""

from voxmill._loading.frameworks import ItemEpochs as Readings  # noqa: F401  # MOVED
