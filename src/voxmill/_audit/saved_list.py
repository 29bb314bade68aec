"""Moved."""

from voxmill._audit.auditing import check_list as check_list  # noqa: F401  # MOVED
