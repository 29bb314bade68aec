from voxmill._store.manifest import list_versions  # noqa: F401  # MOVED
