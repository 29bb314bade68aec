from voxmill._store.maintenance import (
    Damage,  # noqa: F401  # MOVED
    Verification,  # noqa: F401  # MOVED
    verify,  # noqa: F401  # MOVED
)
