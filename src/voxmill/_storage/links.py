"""What cannot be reached on a disk: links that lead nowhere, and what may not be read."""

import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from voxmill._storage.paths import PathLike, is_url

# A folder's name may have a dot too, so only well-known endings are taken for a file's.
_NO_FOLDER = re.compile(
    r"lost\+found|System Volume Information|\$RECYCLE\.BIN|(readme|licen[cs]e|changelog)(\..*)?|"
    r".*\.(md|pdf|html?|png|jpe?g|py|sh|log|ya?ml|toml|np[yz]|pth?|ckpt|ark|fst|textgrid|phn|wrd|"
    r"zip|tgz|tar(\.\w+)?)",
    re.IGNORECASE,
)


def may_hold_data(name: str) -> bool:
    """Say whether something that cannot be opened may be a folder of data, by its name."""
    return not _NO_FOLDER.fullmatch(name)


def obstacle(path: PathLike) -> str | None:
    """Say what keeps a path from being read, unless nothing does or it is simply not there."""
    if is_url(path):
        return None
    chain = Path(path), *Path(path).parents
    place = next(filter(os.path.lexists, chain), chain[-1])
    try:
        place.stat()
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            if not os.access(path, os.R_OK):  # on a network's file system, that is only a guess
                os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:  # nothing can be there
            return None
        link = f"is a link to {place.readlink()}, which " if os.path.islink(place) else ""  # noqa: PTH114
        return f"{place} {link}cannot be opened ({error.strerror})"
    return None
