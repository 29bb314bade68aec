"""Telling a fault that lasts from one that passes, and sending one to another process."""

import pickle
import re
import subprocess
from contextlib import suppress

from voxmill._base.errors import StorageError, VoxmillError, describe_error

_TRANSIENT = (OSError, EOFError, ImportError, MemoryError, StorageError, subprocess.SubprocessError)
# PyTorch, JAX and libsndfile have no types of their own for these.
_TRANSIENT_WORDS = re.compile(
    r"out of memory|allocat|exhausted|cuda|cudnn|cublas|nvidia|no such file|system error|"
    r"timed out|unavailable",
    re.IGNORECASE,
)


def is_transient(error: BaseException) -> bool:
    """Say whether an error comes from the machine, and not from an utterance or from code."""
    if "voxmill[" in str(error):  # an extra is to be installed
        return True
    seen, cause = set(), error.__cause__ or error.__context__
    while cause is not None and id(cause) not in seen:
        foreign = not isinstance(cause, VoxmillError)
        if isinstance(cause, _TRANSIENT) or (
            foreign and _TRANSIENT_WORDS.search(describe_error(cause))
        ):
            return True
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return False


def portable(error: BaseException) -> Exception:
    """Return an error that is sure to arrive in the process that sent the work."""
    if isinstance(error, VoxmillError | OSError | MemoryError):
        with suppress(Exception):
            copy: Exception = pickle.loads(pickle.dumps(error))
            if type(copy).__module__.partition(".")[0] in ("voxmill", "builtins"):
                return copy
    return VoxmillError(
        f"A worker failed with {describe_error(error)}. Mend that and run again; the work that is "
        "done is kept."
    )
