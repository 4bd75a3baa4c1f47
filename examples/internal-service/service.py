"""A loyalty service that adds an order's points once, however often it is told of the order."""

import hmac
import json
import sqlite3
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = b"for the example only"
FILE = "loyalty.sqlite3"


def is_authentic(headers, body):
    timestamp = headers.get("Core-Timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > 300:
        return False
    expected = hmac.new(SECRET, f"{timestamp}.".encode() + body, "sha256").hexdigest().encode()
    signatures = (entry.rpartition("=")[2] for entry in headers.get("Core-Signature", "").split())
    return any(hmac.compare_digest(expected, signature.encode()) for signature in signatures)


def add_points(key, order):
    """The key and the points commit together, so neither a crash nor a race can part them."""
    with closing(sqlite3.connect(FILE)) as database, database:
        if database.execute("INSERT OR IGNORE INTO handled VALUES (?)", [key]).rowcount:
            database.execute(
                "INSERT INTO points VALUES (?, ?)"
                " ON CONFLICT (customer) DO UPDATE SET total = total + excluded.total",
                [order["customer"], order["points"]],
            )
            outcome = "added"
        else:
            outcome = "already added"
        query = "SELECT total FROM points WHERE customer = ?"
        [total] = database.execute(query, [order["customer"]]).fetchone()
    return f"{outcome}; {order['customer']!r} has {total} points"


class Hooks(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not is_authentic(self.headers, body):
            return self.send_error(401)
        print(add_points(self.headers["Idempotency-Key"], json.loads(body)), flush=True)
        # A repeat is a success too, or the gateway would go on trying.
        self.send_response(204)
        return self.end_headers()


with closing(sqlite3.connect(FILE)) as setup:
    setup.execute("CREATE TABLE IF NOT EXISTS handled (key TEXT PRIMARY KEY NOT NULL)")
    setup.execute("CREATE TABLE IF NOT EXISTS points (customer TEXT PRIMARY KEY, total INTEGER)")
server = ThreadingHTTPServer(("127.0.0.1", 9000), Hooks)
print("The service is up.", flush=True)
server.serve_forever()
