"""Moved."""

from voxmill._audit.auditing import Audit as Audit  # noqa: F401  # MOVED
from voxmill._audit.auditing import describe_skipped as describe_skipped  # noqa: F401  # MOVED
