"""Keys and settings as users give them, seen in the requests that a server gets."""

import json
import re
import shutil
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from support import python
from voxmill import UsageError
from voxmill._base.errors import DeniedError, StorageError
from voxmill._storage.clouds import S3Keys
from voxmill._storage.locks import locked
from voxmill._storage.paths import as_path

pytestmark = pytest.mark.heavy
OBJECT = as_path("s3://b/x")


@pytest.fixture
def signer(site):
    """Read an object, and return the key, region and token of that request."""
    site.files["/b/x"] = b"data"

    def read():
        assert OBJECT.read_bytes() == b"data"
        headers = site.seen[-1][2]
        scope = re.search(r"Credential=(\w+)/\d+/([\w-]+)/", headers["Authorization"] or "")
        return scope and (*scope.groups(), headers["x-amz-security-token"])

    return read


@pytest.fixture
def keys(site, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ENV")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")


@pytest.fixture
def configure(monkeypatch):
    from fsspec.config import conf

    return lambda protocol="s3", **settings: monkeypatch.setitem(conf, protocol, settings)


def profile(name, key):
    return f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = hush\n"


def test_a_profile_gives_keys_region_and_endpoint(site, signer, tmp_path, monkeypatch):
    (tmp_path / "credentials").write_text(profile("default", "FIRST") + profile("work", "WORK"))
    (tmp_path / "config").write_text(f"[profile work]\nregion=eu-west-3\nendpoint_url={site.url}")
    assert signer() == ("FIRST", "us-east-1", None)
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert S3Keys().arguments("b")["config"]["endpoint"] == site.url  # before any request
    assert signer() == ("WORK", "eu-west-3", None)
    monkeypatch.setenv("AWS_PROFILE", "play")
    with pytest.raises(DeniedError, match=r"profile \(play\) could not be found"):
        signer()


def test_the_endpoint_for_s3_comes_before_that_for_all(site, signer, keys, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{site.url}/elsewhere")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", site.url)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    assert signer() == ("ENV", "us-east-1", "token")


def test_amazons_own_addresses(site, keys, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # no request is made
    for region, bucket, expected in [
        ("af-south-1", "b-1", "https://b-1.s3.af-south-1.amazonaws.com"),
        ("af-south-1", "b.1", "https://s3.af-south-1.amazonaws.com"),
        ("cn-north-1", "b-1", "https://b-1.s3.cn-north-1.amazonaws.com.cn"),
    ]:
        assert S3Keys(region).arguments(bucket)["config"]["endpoint"] == expected


def test_no_keys_are_named_as_such(signer):
    with pytest.raises(DeniedError, match=r"no keys for S3.*FSSPEC_S3_ANON"):
        signer()


def test_a_credential_process(signer, tmp_path):
    made = {"Version": 1, "AccessKeyId": "MADE", "SecretAccessKey": "hush", "SessionToken": "t"}
    (tmp_path / "keys.py").write_text(f"print({json.dumps(made)!r})")
    command = f'"{sys.executable}" "{tmp_path / "keys.py"}"'
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {command}")
    assert signer() == ("MADE", "us-east-1", "t")


@pytest.mark.parametrize("source", ["source_profile = base", "web_identity_token_file = {}"])
def test_an_assumed_role_is_renewed(site, signer, tmp_path, source):
    role, calls = "arn:aws:iam::123456789012:role/reader", []
    (tmp_path / "token").write_text("identity")
    (tmp_path / "credentials").write_text(profile("base", "BASE"))
    (tmp_path / "config").write_text(
        f"[default]\nregion = us-east-2\nrole_arn = {role}\n{source.format(tmp_path / 'token')}"
    )

    def sts(request):
        if request.command != "POST":
            return None
        calls.append(parse_qs(request.body.decode()))
        action, until = calls[-1]["Action"][0], datetime.now(UTC) + timedelta(minutes=5)
        fields = {"AccessKeyId": f"ROLE{len(calls)}", "SecretAccessKey": "hush"}
        fields |= {"SessionToken": "t", "Expiration": until.isoformat()}
        text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        for name in ("Credentials", f"{action}Result", f"{action}Response"):
            text = f"<{name}>{text}</{name}>"
        return 200, text.encode(), {}

    site.answer = sts
    assert signer() == ("ROLE1", "us-east-2", "t")
    assert calls[0]["RoleArn"] == [role]
    provider = OBJECT.service._store("b", False).credential_provider
    assert provider()["access_key_id"] == "ROLE2"  # as obstore asks within seconds
    assert provider()["expires_at"] < datetime.now(UTC) + timedelta(minutes=1)


def test_a_role_that_is_refused_is_named(site, signer, tmp_path):
    (tmp_path / "credentials").write_text(profile("base", "BASE"))
    role = "role_arn = arn:aws:iam::123456789012:role/reader"
    (tmp_path / "config").write_text(
        f"[default]\nregion = us-east-2\n{role}\nsource_profile = base"
    )
    body = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    site.answer = lambda request: (403, body, {})
    with pytest.raises(DeniedError, match=r"Cannot get keys .*AccessDenied.*AssumeRole"):
        signer()


def test_an_expired_token_is_named_and_a_new_login_is_taken_up(site, signer, tmp_path):
    (tmp_path / "credentials").write_text(profile("default", "OLD") + "aws_session_token = hush")
    body = b"<Error><Code>ExpiredToken</Code><Token-0>hush</Token-0></Error>"
    site.answer = lambda r: (400, body, {}) if "OLD" in r.headers["Authorization"] else None
    for request in (OBJECT.info, OBJECT.read_bytes, lambda: OBJECT.read_range(0, 2)):
        with pytest.raises(DeniedError, match="token for s3://b/x has expired") as caught:
            request()
        assert "hush" not in str(caught.value)
        assert caught.value.__context__ is None or "hush" not in str(caught.value.__context__)
    (tmp_path / "credentials").write_text(profile("default", "NEW"))
    assert signer() == ("NEW", "us-east-1", None)


@pytest.mark.parametrize(("status", "code"), [(301, ""), (400, "AuthorizationHeaderMalformed")])
def test_a_bucket_in_another_region_is_found(site, signer, keys, status, code):
    refusal = status, f"<Code>{code}</Code>".encode(), {"x-amz-bucket-region": "ap-south-1"}

    def answer(request):
        if "ap-south-1" not in request.headers["Authorization"]:
            return refusal
        return (200, b"", refusal[2]) if request.name == "/b" else None

    site.answer = answer
    assert OBJECT.info().size == 4
    assert signer() == ("ENV", "ap-south-1", None)


def test_fsspecs_variables(site, signer, keys, monkeypatch):
    monkeypatch.setenv("FSSPEC_S3_ANON", "true")
    script = "from voxmill._storage.paths import *; print(as_path('s3://b/x').read_bytes())"
    assert python("-c", script).stdout == "b'data'\n"
    assert site.seen[-1][2]["Authorization"] is None


def test_fsspecs_settings(site, signer, keys, configure, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{site.url}/elsewhere")
    configure(
        key="OWN",
        secret="hush",
        token="t",
        anon="false",
        requester_pays=True,
        default_block_size=1,
        client_kwargs={"region_name": "eu-north-1", "endpoint_url": site.url},
        s3_additional_kwargs={"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/k"},
    )
    assert signer() == ("OWN", "eu-north-1", "t")
    OBJECT.write_bytes(b"new")
    names = "request-payer", "server-side-encryption", "server-side-encryption-aws-kms-key-id"
    sent = [site.seen[-1][2][f"x-amz-{name}"] for name in names]
    assert sent == ["requester", "aws:kms", "alias/k"]


def test_fsspecs_profile_comes_before_the_environment(signer, keys, configure, tmp_path):
    (tmp_path / "credentials").write_text(profile("work", "WORK"))
    configure(profile="work")
    assert signer()[0] == "WORK"


@pytest.mark.parametrize(
    "settings",
    [{"s3_additional_kwargs": {"ACL": "hush"}}, {"config_kwargs": {"client_cert": "hush"}}],
)
def test_a_setting_is_refused_rather_than_dropped(site, signer, keys, configure, settings):
    configure(**settings)
    with pytest.raises(UsageError, match=r"cannot follow fsspec's setting s3\.\w+\.\w+\. Remove"):
        signer()
    assert site.seen == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_private_authority(keys, tmp_path, monkeypatch):
    from servers import HOST, Site

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t"
    command += f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Site(tls) as secure:
        secure.files["/b/x"] = b"data"
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
        for path, setting in [(OBJECT, "AWS_CA_BUNDLE"), (f"{secure.url}/b/x", "SSL_CERT_FILE")]:
            with pytest.raises(StorageError, match=f"not trusted.*{setting}"):
                as_path(path).read_bytes()
            monkeypatch.setenv(setting, str(certificate))
            assert as_path(path).read_bytes() == b"data"


def test_googles_conditions_are_on_the_generation(site, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", site.url)
    generations = {}

    def answer(request):
        if request.command == "PUT":
            wanted = request.headers["x-goog-if-generation-match"]
            if wanted not in (None, str(generations.get(request.name, 0))):
                return 412, b"", {}
            generations[request.name] = len(site.seen)
        status, data, headers = site.serve(request)
        return status, data, headers | {"x-goog-generation": generations.get(request.name, 0)}

    site.answer, path = answer, as_path("gs://b/x")
    assert (path.write_if(b"1", None), path.write_if(b"2", None)) == (True, False)
    seen, generation = path.info(), generations["/b/x"]
    assert path.write_if(b"3", seen)
    assert site.seen[-1][2]["x-goog-if-generation-match"] == str(generation)
    assert (path.write_if(b"4", seen), path.read_bytes()) == (False, b"3")
    with locked(as_path("gs://b/lock")) as hold:
        assert (hold.real, bool(site.files["/b/lock"])) == (True, True)
    assert site.files["/b/lock"] == b""
