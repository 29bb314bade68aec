"""Moved."""

from voxmill._audit.page import html_of as html_of  # MOVED
