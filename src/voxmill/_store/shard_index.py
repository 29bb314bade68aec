from voxmill._store.shards import (
    SHARDS_SCHEMA,  # noqa: F401  # MOVED
    ShardIndex,  # noqa: F401  # MOVED
    intact_shards,  # noqa: F401  # MOVED
    locate,  # noqa: F401  # MOVED
)
