"""Why a request to object storage failed, from obstore's error, and what a user can do about it.

obstore's text has the request's URL and the whole answer, either of which may hold a secret. So a
message quotes only the status, the server's code and sentence, or the network's own error.
"""

import re
from typing import NamedTuple

from voxmill._base.errors import (
    ArchivedError,
    DeniedError,
    NoBucketError,
    StorageError,
    UnlistedError,
    printable,
)

_TRANSIENT = {408, 429, 500, 502, 503, 504}
_TRANSIENT_CODES = {
    *("RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch"),  # with 400
    *("ConditionalRequestConflict", "OperationAborted"),  # with 409: two writes that clashed
}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_WRONG_KEYS = {
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidSecurity"),
    *("AuthenticationFailed", "InvalidAuthenticationInfo"),
}
_OTHER_REGION = {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}
_ARCHIVED = {"InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"}
_KEYS = {
    "s3": "AWS_ACCESS_KEY_ID or AWS_PROFILE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN",
    "hf": "HF_TOKEN",
}
_ENDPOINTS = {"s3": "AWS_ENDPOINT_URL", "az": "AZURE_STORAGE_ACCOUNT_NAME", "hf": "HF_ENDPOINT"}
_NETWORK = re.compile(r"HTTP error|error sending request|body error|decoding response body")
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^\s?\"]*)[^\s\"]*")


class Failure(NamedTuple):
    """A failed request."""

    kind: str  # the name of obstore's error
    status: int | None  # if the server answered
    code: str  # the server's, such as "NoSuchKey"
    said: str  # a few words that are safe to show
    text: str  # all of obstore's, which is not

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text = str(error)
        summary = text.partition("\n\nDebug source")[0]
        code, said, kind = _element("Code", summary), "", type(error).__name__
        if answer := re.search(r"status code: ((\d{3})[\w ]*)", summary):
            sentence = _element("Message", summary).partition("\n")[0].rstrip(".")
            said = ": ".join(filter(None, [code or answer[1], sentence]))
            return cls(kind, int(answer[2]), code, without_secrets(said), text)
        if "redirect without LOCATION" in summary:
            return cls(kind, 301, "PermanentRedirect", "301 Moved Permanently", text)
        if system := re.search(r'(?:message|error): "([^"]+)"|(TimedOut|InvalidCertificate)', text):
            said = system[1] or system[2]
        said = said or summary.rpartition(" - ")[2].rpartition("credential provider: ")[2]
        return cls(kind, None, code, without_secrets(said) or kind, text)

    @property
    def is_transient(self) -> bool:
        if self.status is not None:
            return self.status in _TRANSIENT or self.code in _TRANSIENT_CODES
        if self.kind == "UnauthenticatedError":  # the service that renews keys may be away too
            return bool(re.search("Connect|Timeout|Throttling", self.text))
        return bool(_NETWORK.search(self.text)) and "InvalidCertificate" not in self.text

    @property
    def is_expired(self) -> bool:
        return self.code in _EXPIRED or (self.status == 401 and "token is expired" in self.text)

    @property
    def is_cut_off(self) -> bool:
        return self.status is None and bool(re.search("kind: (Body|Decode)|body error", self.text))

    @property
    def is_in_other_region(self) -> bool:
        return self.status == 301 or self.code in _OTHER_REGION

    @property
    def is_unmet_condition(self) -> bool:
        if self.status == 409:
            return self.code == "BlobAlreadyExists"
        return self.kind in ("PreconditionError", "AlreadyExistsError")

    def explained(self, url: str, action: str) -> Exception:
        """Return the error for a user. `action` is "read", "list", "write" or "write if"."""
        protocol, said = url.partition(":")[0], self.said
        if self.code in ("NoSuchBucket", "ContainerNotFound"):
            bucket = "/".join(url.split("/")[:3])
            return NoBucketError(
                f"There is no bucket {bucket}. Check its name and the endpoint, or create it."
            )
        is_illegal = self.kind == "ValueError" and "Could not parse path" in self.text
        if self.status in (404, 410) or self.kind == "FileNotFoundError" or is_illegal:
            return FileNotFoundError(2, "No such object", url)
        if self.code in _ARCHIVED:
            return ArchivedError(f"{url} is archived ({self.code}). Restore it, and run again")
        if refusal := self._refusal(url, action):
            return refusal
        if action == "write if" and (self.status == 501 or self.code == "NotImplemented"):
            return without_conditions(url, f"refuses conditional writes ({said})")
        if re.search("non-partial response|Range request not supported", self.text):
            return StorageError(
                f"The server of {url} does not send parts of files (HTTP range requests). "
                "Download the file, or put it on a server that does."
            )
        if "InvalidCertificate" in self.text:
            setting = "AWS_CA_BUNDLE" if protocol == "s3" else "SSL_CERT_FILE"
            return StorageError(
                f"The certificate of the server of {url} is not trusted. Check the address, or "
                f"name the certificate of its authority in {setting}."
            )
        if self.is_cut_off:
            return StorageError(
                f"{url} is cut off: its server keeps ending the answer early. Check the object, "
                "and any proxy on the way."
            )
        if self.is_transient and self.status is not None:
            return StorageError(f"The server of {url} keeps failing ({said}). Try again later.")
        if self.is_transient:
            known = _ENDPOINTS.get(protocol)
            place = f"endpoint, such as {known}" if known else "address"
            return StorageError(
                f"Cannot reach {url} ({said}). Check the network and the {place}, and try again."
            )
        if self.kind == "InvalidPathError":
            return StorageError(
                f"Cannot list {url}, since a name in it has '//', '..' or a control character "
                f"({said}). Rename that object."
            )
        return StorageError(f"Cannot {action.split()[0]} {url} ({said}). Check it and its server.")

    def _refusal(self, url: str, action: str) -> DeniedError | None:
        said, keys = self.said, _KEYS.get(url.partition(":")[0])
        if self.is_expired:
            return DeniedError(
                f"The token for {url} has expired ({said}). Log in again or renew it, and run "
                "again; the work that is done is kept."
            )
        if self.code == "RequestTimeTooSkewed":
            return DeniedError(f"Access to {url} is refused ({said}). Set this machine's clock.")
        if self.code in _WRONG_KEYS:
            return DeniedError(f"The keys for {url} are wrong ({said}). Check {keys}.")
        if self.status is None and re.search("credential provider|token request", self.text):
            return DeniedError(f"Cannot get keys for {url} ({said}). Log in, or check {keys}.")
        if self.status not in (401, 403):
            return None
        if keys is None:
            return UnlistedError(
                f"Access to {url} is refused ({said}). Check the address. If it needs a login, "
                "download the files."
            )
        advice = f"Check the keys, such as {keys}, and that they may {action.split()[0]} it."
        if action == "list":
            return UnlistedError(f"Listing {url} is refused ({said}). {advice}")
        if action == "read" and self.code == "AccessDenied":
            advice += " Keys that may not list a bucket get this answer for a missing object too."
            return UnlistedError(f"Access to {url} is refused ({said}). {advice}")
        return DeniedError(f"Access to {url} is refused ({said}). {advice}")


def without_conditions(url: object, how: str) -> StorageError:
    return StorageError(
        f"The server of {url} {how}, so it cannot keep a store's writers apart. Upgrade it, or "
        "prepare the store on a disk and copy it there."
    )


def without_secrets(text: str) -> str:
    """Return a text's first line, with no URL's password or query."""
    return printable(_URL.sub(r"\1\2", text.strip().partition("\n")[0])[:300].rstrip("."))


def _element(name: str, text: str) -> str:
    found = re.search(f"<{name}>([^<]*)<", text)
    return found[1] if found else ""
