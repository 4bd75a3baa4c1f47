"""Calling a running gateway's admin listener."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from bench import BenchError
from bench.requests import SECRET
from bench.rig import Stage


@contextmanager
def admin_client(stage: Stage) -> Iterator[httpx.Client]:
    def check(response: httpx.Response) -> None:
        if response.is_error:
            raise BenchError(f"{response.url}: {response.status_code} {response.read()[:300]!r}")

    with httpx.Client(
        base_url=f"http://127.0.0.1:{stage.admin_port}",
        headers={"authorization": f"Bearer {SECRET}"},
        event_hooks={"response": [check]},
        follow_redirects=True,
        trust_env=False,
        timeout=3600,
    ) as client:
        yield client
