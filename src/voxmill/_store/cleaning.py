from voxmill._store.maintenance import (
    Cleaning,  # noqa: F401  # MOVED
    clean,  # noqa: F401  # MOVED
)
