from voxmill._store.source_audio import (
    audio_hash,  # noqa: F401  # MOVED
    row_key,  # noqa: F401  # MOVED
    source_hash,  # noqa: F401  # MOVED
)
