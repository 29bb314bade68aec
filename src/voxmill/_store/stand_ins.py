from voxmill._store.manifest import refuse  # noqa: F401  # MOVED
