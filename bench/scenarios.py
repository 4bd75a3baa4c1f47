"""What is sent, and how the gateway is set up to take it. A new scenario is one more entry."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Scenario:
    body_size: int = 1024
    payloads: Path | None = None
    """Real bodies instead of made-up ones: lines of `{"event": TYPE, "body": JSON TEXT}`."""
    copies: int = 1
    """How many times each event is sent."""
    fan_out: int = 1
    idle_sources: int = 0
    """Sources that get no traffic, each with a destination of its own."""
    sink_delay: float = 0.0
    config: str = ""
    """TOML laid over the gateway's config."""
    destination: str = ""
    """TOML laid over each busy destination."""
    prepare: Path | None = None
    """SQL to run after the migration, such as a history of stored events."""
    most_per_second: int = field(default=40_000, repr=False)
    """Sizes the stock of signed requests. A run that uses them all ends early."""

    def bodies(self) -> list[tuple[str, bytes]]:
        """Event types with their JSON objects."""
        if self.payloads:
            lines = self.payloads.read_text(encoding="utf-8-sig").split("\n")
            rows = [json.loads(line) for line in lines if line.strip()]
            return [(row["event"], row["body"].strip().encode()) for row in rows]
        count = max(1, min(64, 2**24 // self.body_size))
        return [("order", _order(seed, self.body_size)) for seed in range(count)]


SCENARIOS = {
    "1kb": Scenario(),
    "200b": Scenario(body_size=200),
    "100kb": Scenario(body_size=100 * 1024, most_per_second=10_000),
    "duplicates": Scenario(copies=2),
    "fan-out": Scenario(fan_out=10),
    "many-sources": Scenario(idle_sources=500),
    "where": Scenario(destination='where = "body.total > `0`"'),
    "transform": Scenario(destination='transform = "{id: id, total: body.total}"'),
    "ordered": Scenario(destination='order_by = "body.customer"'),
    "slow-destination": Scenario(sink_delay=0.2),
}


def _order(seed: int, size: int) -> bytes:
    """Repeated keys with random values, so that it compresses about as real events do."""
    chance = random.Random(seed)
    items: list[dict[str, object]] = []
    order = {
        "action": "paid",
        "customer": f"cus_{chance.randbytes(8).hex()}",
        "total": chance.randrange(1, 100_000),
        "items": items,
        "note": "",
    }
    room = size - len(_compact(order))
    while True:
        item = {"sku": chance.randbytes(10).hex(), "amount": chance.randrange(10_000), "count": 1}
        if (length := len(_compact(item)) + bool(items)) > room:
            break
        items.append(item)
        room -= length
    order["note"] = chance.randbytes(max(room, 0)).hex()[:room]
    return _compact(order)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
