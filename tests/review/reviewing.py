"""Helpers for the tests of `review`."""

import csv
import json
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import voxmill


def serve(source, save, **options):
    """Start a review, and wait for its audit."""
    review = voxmill.review(source, save, wait=False, **options)
    review._state.auditing.join()
    assert review._state.overview["audited"]
    return review


def request(url, path, body=None, *, headers=(), query=None):
    address = urlsplit(url)
    with closing(HTTPConnection(address.hostname, address.port, timeout=60)) as connection:
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body)
        target = f"/{path}?{address.query if query is None else query}"
        connection.request("GET" if body is None else "POST", target, sent, dict(headers))
        response = connection.getresponse()
        return SimpleNamespace(
            status=response.status, data=response.read(), headers=response.headers
        )


def ask(review, path, body=None):
    response = request(review.url, path, body)
    assert response.status == 200, response.data
    return json.loads(response.data)


def listed(review, **query):
    return ask(review, "page", {"query": query, "count": 1000})["columns"]["id"]


def decide(review, row, decision, text=""):
    """Decide as the page does: on the row's present decision and findings."""
    columns = ask(review, "rows", [row])
    findings = " ".join(check for check, *_ in columns["findings"][0])
    new = decision and {"decision": decision, "text": text, "findings": findings}
    change = {"expected": columns["decision"][0], "decision": new}
    assert ask(review, f"decision/{row}", change) == {"saved": True, "decision": new}


def rows_in(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def verdicts_in(path):
    return {row["id"]: row["decision"] for row in rows_in(path)}
