# ruff: noqa: I001, E501, RUF100
# fmt: off
flac_blocks = lambda data, stream: stream.blocks  # noqa  # MOVED
