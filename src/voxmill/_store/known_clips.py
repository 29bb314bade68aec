from voxmill._store.selection import (
    CLIPS,  # noqa: F401  # MOVED
    SCHEMA,  # noqa: F401  # MOVED
    clips_in_index,  # noqa: F401  # MOVED
    ids_meant,  # noqa: F401  # MOVED
)
