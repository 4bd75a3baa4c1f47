"""The shop's handlers, which inbox.toml names."""

import asyncio
import json
from urllib.parse import quote
from urllib.request import Request, urlopen

import inbox

STRIPE_API = MAIL_API = "http://127.0.0.1:9000"  # stand_in.py plays both


async def record_payment(effect: inbox.Effect) -> None:
    invoice = effect.json["data"]["object"]

    async def add_to_ledger(connection):
        return await connection.fetchval(
            "INSERT INTO ledger (invoice, customer, amount) VALUES ($1, $2, $3) RETURNING id",
            invoice["id"],
            invoice["customer"],
            invoice["amount_paid"],
        )

    # Exactly once: a retry gets the same row's id back, and writes nothing.
    entry = await effect.transaction("ledger", add_to_ledger)

    def send_receipt(key):
        mail = {"to": invoice["customer_email"], "subject": f"Your receipt, number {entry}"}
        # The key covers a crash between the provider's answer and the step being recorded.
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        return call(Request(f"{MAIL_API}/emails", json.dumps(mail).encode(), headers))["id"]

    await effect.step("receipt", send_receipt)


async def sync_subscription(effect: inbox.Effect) -> None:
    # Events come in any order, so take only the id from this one and ask for the rest.
    # Not a step: a retry should ask again.
    subscription_id = quote(effect.json["data"]["object"]["id"], safe="")
    current = await asyncio.to_thread(call, f"{STRIPE_API}/v1/subscriptions/{subscription_id}")

    async def save(connection):
        await connection.execute(
            "INSERT INTO subscriptions (id, status) VALUES ($1, $2)"
            " ON CONFLICT (id) DO UPDATE SET status = excluded.status",
            current["id"],
            current["status"],
        )

    await effect.transaction("save", save)


def call(request):
    """Raises on an error status, which has the effect retried."""
    with urlopen(request, timeout=10) as answer:
        return json.load(answer)
