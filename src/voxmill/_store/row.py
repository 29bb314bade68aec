from voxmill._store.view import Row, position_in, view_of_row  # noqa: F401  # MOVED
