"""Keys, regions and endpoints, found where each cloud's own tools look, as obstore's arguments."""

import base64
import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from voxmill._base.errors import DeniedError, UsageError, require
from voxmill._storage.failures import without_secrets

Arguments = dict[str, Any]

# The variables that choose a server or an identity. A change to one makes a new connection.
VARIABLES = {
    "s3": """AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_PROFILE AWS_ACCESS_KEY_ID AWS_CONFIG_FILE
        AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_SHARED_CREDENTIALS_FILE
        AWS_CA_BUNDLE""".split(),
    "az": """AZURE_STORAGE_CONNECTION_STRING AZURE_STORAGE_ACCOUNT_NAME AZURE_STORAGE_ACCOUNT_KEY
        AZURE_STORAGE_SAS_TOKEN""".split(),
    "gs": ["GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST"],
    "https": ["SSL_CERT_FILE"],
    "hf": ["HF_ENDPOINT", "HF_TOKEN"],
}
# fsspec's settings that only tuned its own clients.
_TUNING = """asynchronous block_size blocksize cache_regions cache_timeout consistency
    default_block_size default_cache_type default_fill_cache fixed_upload_size listings_expiry_time
    max_concurrency max_paths project requests_timeout skip_instance_cache timeout
    use_listings_cache version_aware""".split()
_S3_SETTINGS = """anon client_kwargs config_kwargs endpoint_url key password profile requester_pays
    s3_additional_kwargs secret token use_ssl username""".split()
_S3_CLIENT = """aws_access_key_id aws_secret_access_key aws_session_token endpoint_url region_name
    use_ssl verify""".split()
_S3_CONFIG = """connect_timeout max_pool_connections proxies read_timeout region_name retries s3
    request_checksum_calculation response_checksum_validation signature_version tcp_keepalive
    use_dualstack_endpoint use_fips_endpoint user_agent user_agent_extra""".split()
_ENCRYPTION = {
    "ServerSideEncryption": "server_side_encryption",
    "SSEKMSKeyId": "sse_kms_key_id",
    "BucketKeyEnabled": "sse_bucket_key_enabled",
}
_AZURE_SETTINGS = """account_key account_name anon client_id client_secret connection_string
    sas_token tenant_id""".split()


class S3Keys:
    """What botocore makes of the environment, AWS's files and fsspec's settings."""

    def __init__(self, region: str | None = None) -> None:
        sessions, errors = require("botocore.session", "s3"), require("botocore.exceptions", "s3")
        require("fsspec", "s3")
        self._settings = settings = _fsspec_settings(["s3"], _S3_SETTINGS)
        own = _checked(settings.get("client_kwargs"), _S3_CLIENT, "s3.client_kwargs")
        config = _checked(settings.get("config_kwargs"), _S3_CONFIG, "s3.config_kwargs")
        given = {
            "aws_access_key_id": settings.get("key") or settings.get("username"),
            "aws_secret_access_key": settings.get("secret") or settings.get("password"),
            "aws_session_token": settings.get("token"),
            "endpoint_url": settings.get("endpoint_url"),
            "region_name": region,
        }
        own |= {name: str(value) for name, value in given.items() if value}
        own.setdefault("use_ssl", _is_on(settings.get("use_ssl", True)))
        if is_anonymous := _is_on(settings.get("anon")):
            config["signature_version"] = require("botocore", "s3").UNSIGNED
        try:
            session = sessions.Session(profile=settings.get("profile"))
            if own.get("aws_access_key_id") and own.get("aws_secret_access_key"):
                names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
                session.set_credentials(*map(own.get, names))
            options = require("botocore.config", "s3").Config(**config)
            self._client = session.create_client("s3", config=options, **own)
            self._credentials = None if is_anonymous else session.get_credentials()
            bundle = session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
        except (errors.BotoCoreError, errors.ClientError, ValueError) as error:
            raise DeniedError(
                f"Cannot get keys for S3 ({without_secrets(str(error))}). Log in, or check "
                "AWS_PROFILE and AWS's other settings."
            ) from None
        if self._credentials is None and not is_anonymous:
            raise DeniedError(
                "There are no keys for S3. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or for a public bucket FSSPEC_S3_ANON=true."
            )
        self._verify = bundle if own.get("verify") is None else own["verify"]

    refresh_threshold = timedelta(0)  # obstore's name for how early it asks again

    def __call__(self) -> Arguments:
        """Give obstore the keys for the next few seconds. botocore renews them when it is time."""
        assert self._credentials is not None
        key, secret, token = self._credentials.get_frozen_credentials()[:3]
        keys = {"access_key_id": key, "secret_access_key": secret, "token": token or None}
        return keys | {"expires_at": datetime.now(UTC) + timedelta(seconds=10)}

    def arguments(self, bucket: str) -> Arguments:
        meta = self._client.meta
        scheme, _, host = meta.endpoint_url.rstrip("/").partition("://")
        style = (meta.config.s3 or {}).get("addressing_style")
        is_amazon = re.fullmatch(r"s3[\w.-]*\.amazonaws\.com(\.cn)?", host)
        suits_a_host = is_amazon and re.fullmatch("[a-z0-9-]+", bucket)
        is_virtual = style == "virtual" or bool(style != "path" and suits_a_host)
        endpoint = f"{scheme}://{bucket}.{host}" if is_virtual else f"{scheme}://{host}"
        config = self._encryption() | {
            "endpoint": endpoint,
            "aws_endpoint_url_s3": endpoint,  # which obstore would take from the environment
            "virtual_hosted_style_request": is_virtual,
            "region": "us-east-1" if meta.region_name in (None, "aws-global") else meta.region_name,
            "skip_signature": self._credentials is None,
            "unsigned_payload": scheme == "https",  # where TLS guards it
            "conditional_put": "etag",
            "disable_bulk_delete": True,
        }
        if _is_on(self._settings.get("requester_pays")):
            config["request_payer"] = True
        client: Arguments = {"allow_http": scheme == "http"}
        if self._verify is False:
            client["allow_invalid_certificates"] = True
        elif isinstance(self._verify, str) and scheme == "https":
            client["root_certificate"] = _read(self._verify, "AWS_CA_BUNDLE")
        if proxy := (meta.config.proxies or {}).get(scheme):
            client["proxy_url"] = proxy
        return {"config": config, "client_options": client, "credential_provider": self}

    def region_of(self, bucket: str) -> str | None:
        """Ask where a bucket is. S3 says so even to keys that it refuses."""
        try:
            answer = self._client.head_bucket(Bucket=bucket)
        except Exception as error:  # the request that was sent elsewhere gives the user's error
            answer = getattr(error, "response", None) or {}
        headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        region: str | None = headers.get("x-amz-bucket-region")
        return region

    def _encryption(self) -> Arguments:
        known = [*_ENCRYPTION, "SSECustomerAlgorithm", "SSECustomerKey"]
        given = self._settings.get("s3_additional_kwargs")
        extra = _checked(given, known, "s3.s3_additional_kwargs")
        config = {name: extra[key] for key, name in _ENCRYPTION.items() if key in extra}
        if "SSEKMSKeyId" in extra:  # without which obstore would not send it
            config.setdefault("server_side_encryption", "aws:kms")
        if key := extra.get("SSECustomerKey"):
            encoded = base64.b64encode(key.encode() if isinstance(key, str) else key).decode()
            config |= {"server_side_encryption": "sse-c", "sse_customer_key_base64": encoded}
        return config


def azure_arguments(account: str) -> Arguments:
    """Add adlfs's and the Azure CLI's settings to the variables that obstore reads itself."""
    settings = {name: os.getenv(f"AZURE_STORAGE_{name.upper()}") for name in _AZURE_SETTINGS}
    settings |= _fsspec_settings(["az", "abfs"], _AZURE_SETTINGS)
    parts = (each.partition("=") for each in (settings["connection_string"] or "").split(";"))
    string = {name.strip().lower(): value.strip() for name, _, value in parts}
    if _is_on(string.get("usedevelopmentstorage")):
        return {"config": {"use_emulator": True}, "client_options": {"allow_http": True}}
    endpoint = string.get("blobendpoint") or os.getenv("AZURE_STORAGE_ENDPOINT")
    named = string.get("accountname") or settings["account_name"]
    account = account or named or os.getenv("AZURE_STORAGE_ACCOUNT") or ""
    if not account and not endpoint:
        raise UsageError(
            "az:// needs an account. Set AZURE_STORAGE_CONNECTION_STRING, or "
            "AZURE_STORAGE_ACCOUNT_NAME and a key."
        )
    if not endpoint and (suffix := string.get("endpointsuffix")):
        endpoint = f"{string.get('defaultendpointsprotocol', 'https')}://{account}.blob.{suffix}"
    config: Arguments = {name: settings[name] for name in ("client_id", "client_secret")}
    config |= {"tenant_id": settings["tenant_id"], "account_name": account or "unnamed"}
    config |= {"endpoint": endpoint, "skip_signature": _is_on(settings["anon"])}
    arguments: Arguments = {
        "config": {name: value for name, value in config.items() if value},
        "client_options": {"allow_http": str(endpoint).startswith("http:")},
    }
    keys = [
        ("access_key", string.get("accountkey")),
        ("sas_token", string.get("sharedaccesssignature")),
        ("access_key", settings["account_key"] or os.getenv("AZURE_STORAGE_KEY")),
        ("sas_token", settings["sas_token"]),
    ]
    if chosen := next(({kind: key.lstrip("?")} for kind, key in keys if key), None):
        arguments["credential_provider"] = AzureKey(chosen)
    return arguments


class AzureKey:
    """An account's key or a shared access signature, which obstore calls for."""

    def __init__(self, key: dict[str, str]) -> None:
        self._key = key

    def __call__(self) -> Arguments:
        return {**self._key, "expires_at": None}

    def has_expired(self) -> bool:
        """Read a signature's own end, since a refusal need not say that it is past."""
        with suppress(KeyError, ValueError):
            end = datetime.fromisoformat(parse_qs(self._key["sas_token"])["se"][0])
            return end.replace(tzinfo=end.tzinfo or UTC) < datetime.now(UTC)
        return False


def google_arguments() -> Arguments:
    """Add gcsfs's settings to GOOGLE_APPLICATION_CREDENTIALS and the rest, which obstore reads."""
    settings = _fsspec_settings(["gs", "gcs"], ["endpoint_url", "token"])
    config: Arguments = {}
    token = settings.get("token")
    if endpoint := settings.get("endpoint_url") or os.getenv("STORAGE_EMULATOR_HOST", ""):
        config["base_url"] = endpoint = endpoint if "://" in endpoint else f"http://{endpoint}"
    is_plain = endpoint.startswith("http:")
    arguments: Arguments = {"config": config, "client_options": {"allow_http": is_plain}}
    if token == "anon" or is_plain:  # an emulator is given no real token
        config["skip_signature"] = True
        arguments["credential_provider"] = lambda: {"token": "", "expires_at": None}
    elif isinstance(token, dict):
        config["service_account_key"] = json.dumps(token)
    elif isinstance(token, str) and os.path.isfile(token):  # noqa: PTH113 - it never raises
        config["application_credentials"] = token
    elif token not in (None, "google_default", "cloud"):
        raise UsageError(
            "fsspec's setting gcs.token is neither 'anon' nor a file of keys. Remove it, and set "
            "GOOGLE_APPLICATION_CREDENTIALS."
        )
    return arguments


def _fsspec_settings(protocols: list[str], known: Collection[str]) -> Arguments:
    """Return what FSSPEC_S3_ANON and the like, fsspec's files or the program have set."""
    settings: Arguments = {}
    with suppress(ImportError):
        from fsspec.config import conf

        for protocol in protocols:
            settings |= _checked(conf.get(protocol), [*known, *_TUNING], protocol)
    return settings


def _checked(settings: Any, known: Collection[str], table: str) -> Arguments:
    """Refuse a setting that would be dropped, since it may say who can read what is written."""
    if isinstance(settings, str):
        with suppress(ValueError):
            settings = json.loads(settings)
    if not isinstance(settings or {}, dict):
        raise UsageError(f"fsspec's setting {table} is no table. Write it as a JSON object.")
    given = {name: value for name, value in (settings or {}).items() if value is not None}
    if unknown := sorted(given.keys() - set(known)):
        raise UsageError(
            f"voxmill cannot follow fsspec's setting {table}.{unknown[0]}. Remove it, and make it "
            "the bucket's default or policy if you need it."
        )
    return given


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes", "on")


def _read(path: str, setting: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check {setting}.") from None
