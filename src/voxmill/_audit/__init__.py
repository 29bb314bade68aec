"""Auditing: one pass measures every clip, checks read the measurements, and a page draws them."""
