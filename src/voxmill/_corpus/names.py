"""What people call their columns and their splits."""

import re
from functools import lru_cache

from voxmill._base.split_names import SPLITS, split_named
from voxmill._storage.paths import AnyPath

# For each role, in the order that they are preferred.
ROLES = {
    "audio": "audio_filepath audio_file audio_path audio_filename wav_filename wav_path wav_file "
    "audio wav file_name filename file_path filepath file path clip recording",
    "id": "id utt_id utterance_id uttid utt key __key__ audio_id clip_id segment_id name",
    "normalised": "normalized_text text_normalized normalised_text normalized_transcription "
    "normalized normalised",
    "text": "text transcript transcription sentence txt wrd words utterance raw_text original_text",
    "speaker": "speaker speaker_name speaker_id spk spk_id client_id",
    "split": "split",
    "start": "audio_start offset start start_time begin",
    "end": "audio_end end end_time",
    "duration": "duration",
    "channel": "audio_channel channel_selector channel channel_id channel_index channel_idx "
    "channel_number channel_no chan",
}
KALDI_CHANNEL = "reco2file_and_channel"  # the column in which Kaldi's reader gives a call's side
_ROLE_OF = {name: role for role, names in ROLES.items() for name in names.split()}
_WITH_UNIT = re.compile(
    r"((?:start|begin|end|offset|duration)(?:_time)?)[_(\[]+(?:s|secs?|seconds|ms)[)\]]?"
)


@lru_cache(1024)
def plain_name(name: str) -> str:
    """Turn "File Name" and "fileName" into "file_name", and "Start (s)" into "start"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    plain = re.sub(r"[\s.-]+", "_", parted).lower()
    return timed[1] if (timed := _WITH_UNIT.fullmatch(plain)) else plain


def units_in_a_second(name: str) -> int:
    return 1000 if re.search(r"(?i)ms\W?$", name.strip()) else 1


def plain_split(name: str) -> str:
    return name.strip().lower() if name.strip().lower() in SPLITS else name.strip()


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(plain_name(name)) if len(name) < 40 else None


def split_of(path: AnyPath, top: AnyPath) -> str | None:
    """Read a split from a file's name, or else from a folder between it and `top`, as in "dev/"."""
    names = path.relative_to(top).parts[:-1] if path.is_relative_to(top) else ()
    folders = (name for name in reversed(names) if re.split("[^a-z]", name.lower())[0] in SPLITS)
    own = (name for name in [path.parent.name] if name.lower() in SPLITS)
    return split_named(path.name) or next(map(split_named, (*own, *list(folders)[:1])), None)
