"""Files that can only be read: on a web server, or in a repository of the Hugging Face hub."""

import math
import os
import re
import secrets
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from voxmill._base.arrays import Bytes
from voxmill._base.errors import DeniedError, NoBucketError, StorageError, UsageError, require
from voxmill._storage.clouds import Arguments
from voxmill._storage.failures import Failure, without_secrets
from voxmill._storage.object_store import FileInfo, Service

_REPOSITORY = re.compile(
    r"(?:(?P<kind>dataset|space|model)s/)?(?!(?:dataset|space|model)s/)(?P<name>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?"
)


class Web(Service):
    """Web servers, whose folders cannot be listed. A bucket is a host."""

    def split(self, key: str) -> tuple[str, str]:
        host, path = super().split(key)
        if "@" in host or "?" in key:
            raise UsageError(
                f"voxmill cannot use {without_secrets(f'{self.protocol}://{key}')} with a query or "
                "a password, which a store would have to keep. Leave it out, name the bucket, as "
                "in s3://bucket/x, or download the file."
            )
        return host, unquote(path)  # obstore quotes it again

    def is_folder(self, key: str) -> bool:
        return False

    def is_unlisted(self, key: str) -> bool:
        return True

    def list(self, key: str, *, deep: bool = False) -> dict[str, FileInfo | None]:
        return {}

    def write(self, key: str, data: Bytes | Path) -> NoReturn:
        self.remove(key)

    def write_if(self, key: str, data: bytes, tag: str | None) -> NoReturn:
        self.remove(key)

    def remove(self, key: str) -> NoReturn:
        self.split(key)
        raise UsageError(
            f"Cannot write {self.protocol}://{key}, since {self.protocol}:// can only be read. "
            "Name a place on a disk or in a bucket."
        )

    def _connect(self, bucket: str) -> tuple[Any, Arguments]:
        make = partial(self._library._store.HTTPStore, f"{self.protocol}://{bucket}")
        return make, {"client_options": {"allow_http": self.protocol == "http"}}

    def _head(self, store: Any, path: str) -> Any:
        answer = self._library.get(store, path, options={"head": True})
        is_page = answer.attributes.get("Content-Type", "").startswith("text/html")
        if is_page and not path.lower().endswith((".html", ".htm")):  # a folder's, or a login
            raise FileNotFoundError
        return answer.meta

    def _file_info(self, found: Any) -> FileInfo:
        info = super()._file_info(found)
        if not found["e_tag"] and info.modified == math.inf:  # so it may have changed at any time
            return info._replace(tag=secrets.token_hex(8))
        return info


class Hub(Web):
    """The Hugging Face hub. A bucket is a repository, as in datasets/owner/name@revision."""

    def __init__(self, protocol: str) -> None:
        super().__init__(protocol)
        self._hub = require("huggingface_hub", "hf")
        self._errors = require("huggingface_hub.utils", "hf")
        self._api = self._hub.HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)

    def split(self, key: str) -> tuple[str, str]:
        if not (found := _REPOSITORY.match(key)):
            return key, ""  # above any repository
        return found[0], key[found.end() + 1 :]

    def is_folder(self, key: str) -> bool:
        return bool(self.list(key))

    def is_unlisted(self, key: str) -> bool:
        return False

    def list(self, key: str, *, deep: bool = False) -> dict[str, FileInfo | None]:
        bucket, _ = self.split(key)
        if (repository := _repository(bucket)) is None:
            return {}

        def ask(_: Any, path: str) -> dict[str, FileInfo | None]:
            try:
                tree = self._api.list_repo_tree(
                    path_in_repo=path or None, recursive=deep, **repository
                )
                found = {each.path: _entry_info(each) for each in tree}
            except Exception as error:  # each HTTP library that it has used raises its own types
                if refusal := self._refusal(bucket, error):
                    raise refusal from None
                if isinstance(error, self._errors.EntryNotFoundError):
                    return {}
                status = getattr(getattr(error, "response", None), "status_code", None)
                kind = f"status code: {status}" if status else f"HTTP error: {type(error).__name__}"
                raise ConnectionError(kind) from None  # in obstore's words, to be judged like its
            start = f"{path}/" if path else ""
            below = ((name, info) for name, info in found.items() if name.startswith(start))
            return {name[len(start) :]: info for name, info in below if info or not deep}

        return self._call(key, "list", ask)

    def _connect(self, bucket: str) -> tuple[Any, Arguments]:
        if self._hub.constants.HF_HUB_OFFLINE:
            raise StorageError(f"Cannot read hf://{bucket} offline. Unset HF_HUB_OFFLINE.")
        url = self._url(bucket, "x").removesuffix("/x")
        # A redirection to another host, where large files are, drops the token.
        token = self._errors.build_hf_headers().get("authorization")
        headers = {"authorization": token} if token else {}
        options = {"allow_http": url.startswith("http:"), "default_headers": headers}
        return partial(self._library._store.HTTPStore, url), {"client_options": options}

    def _explained(self, key: str, action: str, failure: Failure) -> Exception:
        """Ask again through the hub's own client, since the reason is in a header."""
        if action != "list" and failure.status in (401, 403, 404):
            bucket, path = self.split(key)
            try:
                self._hub.get_hf_file_metadata(self._url(bucket, path))
            except Exception as error:
                if refusal := self._refusal(bucket, error):
                    return refusal
        return super()._explained(key, action, failure)

    def _refusal(self, bucket: str, error: Exception) -> Exception | None:
        if isinstance(error, self._errors.GatedRepoError):
            return DeniedError(
                f"hf://{bucket} is gated. Accept its terms on the Hugging Face hub, and set "
                "HF_TOKEN."
            )
        if isinstance(error, self._errors.RepositoryNotFoundError):
            return NoBucketError(
                f"Hugging Face has no repository hf://{bucket}. Check the name, which for a "
                "dataset starts with datasets/, and set HF_TOKEN if it is private."
            )
        if isinstance(error, self._errors.RevisionNotFoundError):
            return NoBucketError(f"There is no revision hf://{bucket}. Check what follows the @.")
        if isinstance(error, self._errors.HFValidationError):
            return UsageError(f"Cannot use hf://{bucket}: {without_secrets(str(error))}.")
        return None

    def _url(self, bucket: str, path: str) -> str:
        if (repository := _repository(bucket)) is None:
            raise UsageError(f"hf://{bucket} is no repository. Write hf://datasets/owner/name.")
        kind = "" if repository["repo_type"] == "model" else f"{repository['repo_type']}s/"
        name, revision = repository["repo_id"], quote(repository["revision"], safe="")
        return f"{self._api.endpoint}/{kind}{name}/resolve/{revision}/{quote(path)}"


def _repository(bucket: str) -> Arguments | None:
    """Return a repository as the hub's client takes it."""
    if not (found := _REPOSITORY.fullmatch(bucket)):
        return None
    revision = unquote(found["revision"] or "main").replace("~parquet", "refs/convert/parquet")
    return {"repo_id": found["name"], "repo_type": found["kind"] or "model", "revision": revision}


def _entry_info(entry: Any) -> FileInfo | None:
    return FileInfo(entry.size, math.inf, entry.blob_id) if hasattr(entry, "size") else None
