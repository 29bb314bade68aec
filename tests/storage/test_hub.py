"""Why a model cannot be had, from a hub that is switched off or is a server of the test's own."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import python

pytest.importorskip("huggingface_hub")
pytest.importorskip("tokenizers")
pytest.importorskip("sentencepiece")

SCRIPT = """if True:
    import sys, voxmill
    for model in sys.argv[1:]:
        for front_end in ("tokenizer", "sentencepiece"):
            try:
                text = {"front_end": front_end, "model": model}
                voxmill.recipe("asr", {"text": text}).encode("a")
            except voxmill.UsageError as error:
                print(error)
"""


def refusals(tmp_path, models, **variables):
    own = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment = own | {"HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"} | variables
    return python("-c", SCRIPT, *models, env=environment).stdout.splitlines()


def test_a_model_that_is_not_cached_while_offline(tmp_path):
    lines = refusals(tmp_path, ["some/model"], HF_HUB_OFFLINE="1")
    assert len(lines) == 2
    assert all("not in the Hugging Face cache" in s and "HF_HUB_OFFLINE" in s for s in lines)


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        code = self.path.split("/")[2]
        self.send_response(403 if code == "GatedRepo" else 404)
        self.send_header("X-Error-Code", code)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_each_refusal_of_the_hub_is_named(tmp_path):
    causes = {
        "GatedRepo": "is gated",
        "RepoNotFound": "no such model",
        "EntryNotFound": "model has no",
    }
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        lines = refusals(tmp_path, [f"a/{code}" for code in causes], HF_ENDPOINT=address)
        server.shutdown()
    for line, cause in zip(lines, [c for c in causes.values() for _ in "12"], strict=True):
        assert cause in line
