"""Finding a row's bytes in a store, in order to damage them."""

from voxmill._store.store import view_of


def place_of(store, name, key):
    """Return the shard of a row, given by its id or number, and a byte amid its values."""
    tables = view_of(store).snapshot.tables
    shard, offset, size = tables.places(name, store.ids.index(store[key]["id"]))
    return store.path / tables.shard(shard).path, int(offset + size // 2)
