"""The test requests of vectors.jsonl, as sources and requests."""

import base64
import json
from pathlib import Path

from inbox.config.source import Source
from inbox.request import Request
from inbox.schemes import build_scheme

VECTORS = [
    json.loads(line)
    for line in Path(__file__).with_name("vectors.jsonl").read_text(encoding="utf-8").splitlines()
]
BY_NAME = {vector["name"]: vector for vector in VECTORS}


def source_of(vector):
    return {
        "provider": vector["provider"],
        "secret": vector["secret"],
        **(vector.get("config") or {}),
    }


def scheme_of(vector, **overrides):
    return make_scheme(**source_of(vector) | overrides)


def make_scheme(provider, *, read_action=False, **settings):
    source = Source.model_validate({"provider": provider, **settings})
    return build_scheme(source, read_action=read_action)


def request_of(vector):
    url, _, query = vector["url"].partition("?")
    headers = [(k.lower().encode(), v.encode("latin-1")) for k, v in vector["headers"].items()]
    body = base64.b64decode(vector["body_b64"])
    return Request(vector["method"], url, query.encode(), headers, body)
