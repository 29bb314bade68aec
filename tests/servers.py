"""Servers on loopback, set up to contact nothing else: S3, Azure, Ray, and small ones."""

import base64
import hashlib
import hmac
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlencode, urlsplit

import psutil
import pytest

HOST = "127.0.0.1"
KEYS = {"accessKey": "made-up-key", "secretKey": "made-up-secret"}
READER = {"accessKey": "reading-key", "secretKey": "reading-secret"}  # which may not list
# The command `ray`, but for its habit of swapping loopback for the machine's routed address.
_RAY = (
    "from ray._private import services; services.resolve_ip_for_localhost = lambda host: host; "
    "from ray.scripts.scripts import main; main()"
)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.02)
    return result


def end(process):
    """Kill a process and all below it, without warning."""
    with suppress(psutil.NoSuchProcess):
        for each in (process, *psutil.Process(process.pid).children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class S3:
    """SeaweedFS. `environment` points a client at it, and at nothing else."""

    def __init__(self, folder):
        places = os.pathsep.join([str(Path(sys.prefix, "seaweedfs/bin")), os.environ["PATH"]])
        self._program, self._folder = shutil.which("weed", path=places), folder
        if self._program is None:
            reason = "needs SeaweedFS's `weed` on PATH"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        names = [f"{s}.port{g}" for s in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self._ports["s3.port"]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port}",
            "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }
        user = {"name": "tests", "credentials": [KEYS], "actions": ["Admin", "Read", "Write"]}
        reader = {"name": "reader", "credentials": [READER], "actions": ["Read"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user, reader]}))

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.resumeState": "false",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 100,
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [self._program, "-logtostderr", "server"]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*command, *(f"-{key}={value}" for key, value in options.items())],
                stdout=log,
                stderr=log,
                cwd=self._folder,
            )
        wait_for(self._is_listening, "the S3 server")
        # Once it has a volume, SeaweedFS holds back writes until it is 15 s old. A client may time
        # out and send one again, and the first then lands late, over whatever was written since.
        wait_for(self._has_room, "the S3 server's first volume")
        wait_for(self._has_room, "the S3 server to warm up")

    def stop(self):
        end(self._process)
        for port in self._ports.values():  # no option moves all its sockets
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink(missing_ok=True)

    def client(self):
        """Return a client that owes nothing to voxmill."""
        import s3fs

        return s3fs.S3FileSystem(
            key=KEYS["accessKey"],
            secret=KEYS["secretKey"],
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            config_kwargs={"read_timeout": 300},  # a write that is given up may still land
            use_listings_cache=False,
            skip_instance_cache=True,
        )

    def _is_listening(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _has_room(self):
        with closing(HTTPConnection(HOST, self._ports["master.port"])) as master:
            master.request("GET", "/dir/assign?collection=bucket")
            return master.getresponse().status == 200


class Relay(ThreadingHTTPServer):
    """Stands before the S3 server, counts what passes, and gives the `faults` that it is set.

    A fault is (method, end of the path, status, S3's code). With no status, the request is carried
    out and its answer is lost.
    """

    request_queue_size = 128

    def __init__(self, port):
        super().__init__((HOST, 0), _Relaying)
        self.port, self.faults, self.seen = port, [], []
        self.hides_missing = False  # as Amazon does from keys that may not list
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def fetched(self, folder):
        return sum(size for method, path, size in self.seen if method == "GET" and folder in path)


class _Relaying(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        body, relay = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        fits = (f for f in relay.faults if self.command == f[0] and self.path.endswith(f[1]))
        if fault := next(fits, None):
            relay.faults.remove(fault)
        if fault and fault[2]:
            status, data = fault[2], f"<Error><Code>{fault[3]}</Code></Error>".encode()
            headers = [("Content-Length", len(data))]
        else:
            with closing(HTTPConnection(HOST, relay.port)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                answer = server.getresponse()
                status, data, headers = answer.status, answer.read(), answer.getheaders()
            if status == 404 and relay.hides_missing:
                status, data = 403, b"<Error><Code>AccessDenied</Code></Error>"
                headers = [("Content-Length", len(data))]
        relay.seen.append((self.command, self.path, len(data)))
        if fault and not fault[2]:
            self.close_connection = True
            return
        self.send_response_only(status)
        if any(name == "Transfer-Encoding" for name, _ in headers):
            headers = [("Content-Length", len(data))]
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = relay


class Site(ThreadingHTTPServer):
    """A server of `files`, by their paths. `answer` may give a request another answer first.

    That is None, or a status, a body and headers. Requests are kept in `seen`.
    """

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__((HOST, 0), _Serving)
        self.files, self.seen, self.has_ranges = {}, [], True
        self.answer = lambda request: None
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        """A client may hang up."""

    def add(self, folder, place):
        for path in filter(Path.is_file, folder.rglob("*")):
            self.files[f"{place}/{path.relative_to(folder).as_posix()}"] = path.read_bytes()
        return self.url + place

    def serve(self, request):
        if request.command == "PUT":
            self.files[request.name] = request.body
        if (data := self.files.get(request.name)) is None:
            return 404, b"", {}
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'}
        headers["Last-Modified"] = "Mon, 01 Jan 2024 00:00:00 GMT"
        if request.command == "PUT":
            return 200, b"", headers
        if not (self.has_ranges and (wanted := request.headers["Range"])):
            return 200, data, headers
        first, last = map(int, re.findall("[0-9]+", wanted))
        if first >= len(data):
            return 416, b"", {}
        span = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
        return 206, data[first : last + 1], headers | {"Content-Range": span}


class _Serving(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.name = unquote(urlsplit(self.path).path)
        self.server.seen.append((self.command, self.path, self.headers))
        status, data, headers = self.server.answer(self) or self.server.serve(self)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
        self.close_connection |= "Content-Length" in headers  # which may promise more

    do_GET = do_PUT = do_HEAD = do_POST = serve


class Azurite:
    """Microsoft's emulator of Azure's blobs, with one account and its container "box"."""

    account, key = "tests", base64.b64encode(b"made-up-azure-secret").decode()

    def __init__(self, folder):
        own = Path(sys.prefix, "azurite/node_modules/.bin")
        program = shutil.which("azurite-blob", path=f"{own}{os.pathsep}{os.environ['PATH']}")
        if program is None:
            reason = "needs Azurite, from npm"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        (self.port,) = free_ports(1)
        self.endpoint = f"http://{HOST}:{self.port}/{self.account}"
        self.connection_string = (
            f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={self.endpoint}"
        )
        options = ["--blobHost", HOST, "--blobPort", str(self.port), "--location", folder]
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [program, *options, "--disableTelemetry", "--skipApiVersionCheck", "--silent"],
                stdout=log,
                stderr=log,
                env=os.environ | {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"},
            )
        self._log = folder / "log"

    def wait(self):
        def has_started():
            assert self._process.poll() is None, self._log.read_text()
            return "successfully listens" in self._log.read_text()

        wait_for(has_started, "Azurite")
        assert self.request("PUT", "box?restype=container")[0] == 201

    def stop(self):
        end(self._process)

    def sas(self, permissions="rwdlac", until="2099-01-01T00:00:00Z"):
        """Return a shared access signature for the account."""
        fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": until}
        fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
        text = "\n".join([self.account, *fields.values(), ""])
        signature = hmac.digest(base64.b64decode(self.key), text.encode(), "sha256")
        fields["sig"] = base64.b64encode(signature)
        return urlencode({name: value for name, value in fields.items() if value})

    def request(self, method, path, headers=()):
        """Make a request that owes nothing to voxmill."""
        url = f"/{self.account}/{path}{'&' if '?' in path else '?'}{self.sas()}"
        with closing(HTTPConnection(HOST, self.port)) as server:
            server.request(method, url, headers=dict(headers))
            answer = server.getresponse()
            return answer.status, answer.read()


class Ray:
    """A head that has no core for tasks, and worker nodes."""

    def __init__(self, folder, environment):
        # With usage statistics off, the head still asks the clouds' metadata addresses where it
        # is, unless it finds this file.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._folder, self._nodes = folder, []
        self.address = f"{HOST}:{free_ports(1)[0]}"
        self.environment = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that they are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it swaps loopback for a routed address
            "RAY_AUTH_MODE": "disabled",
            "RAY_health_check_period_ms": "500",  # so that a lost node is soon noticed
            "RAY_health_check_initial_delay_ms": "1000",
        }
        self._own = os.environ | self.environment | environment | {"HOME": str(folder)}
        port = self.address.partition(":")[2]
        self._start("--head", f"--port={port}", "--include-dashboard=false", "--num-cpus=0")

    def add_node(self, cores):
        own = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}  # without which a worker will not start
        return self._start(f"--address={self.address}", f"--num-cpus={cores}", **own)

    def stop(self):
        for node in self._nodes:
            with suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGSTOP)
            end(node)

    def _start(self, *options, **environment):
        log = self._folder / f"node{len(self._nodes)}.log"
        command = [sys.executable, "-c", _RAY, "start", "--block", *options]
        command += [f"--node-ip-address={HOST}", "--disable-usage-stats"]
        command += [f"--temp-dir={self._folder}", "--object-store-memory=200000000"]
        with log.open("wb") as file:
            own = self._own | environment | {"PYTHONUNBUFFERED": "1"}
            node = subprocess.Popen(
                command, stdout=file, stderr=file, env=own, start_new_session=True
            )
        self._nodes.append(node)

        def has_started():
            assert node.poll() is None, log.read_text()
            return "Ray runtime started" in log.read_text()

        wait_for(has_started, "a node of Ray")
        assert re.search(rf"Local node IP\S*: \S*{HOST}", log.read_text())
        return node
