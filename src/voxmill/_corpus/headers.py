"""Looking at the start of audio files, for lists whose meaning depends on a rate or a length."""

from contextlib import closing, suppress

from voxmill._audio.clips import Clip, ClipReader, Header
from voxmill._base.errors import DataError
from voxmill._storage.paths import AnyPath, is_url
from voxmill._storage.reading import in_parallel

_AT_ONCE = 64  # sources that one thread looks at


def read_headers(root: AnyPath, sources: list[Clip]) -> dict[Clip, Header]:
    """Describe each source. One that cannot be read is left out, and is rejected later."""

    def read(clips: list[Clip]) -> dict[Clip, Header]:
        headers = {}
        with closing(ClipReader(root)) as reader:
            for clip in clips:
                with suppress(DataError):
                    headers[clip] = reader.header(clip)
        return headers

    step = _AT_ONCE if is_url(root) and not any(c.offset for c in sources) else len(sources) or 1
    groups = (sources[at : at + step] for at in range(0, len(sources), step))
    return {clip: each for found in in_parallel(read, groups, root) for clip, each in found.items()}
