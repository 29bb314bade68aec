from voxmill._store.later_releases import require_known  # noqa: F401  # MOVED
