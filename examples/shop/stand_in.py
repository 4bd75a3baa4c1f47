"""Plays Stripe's API, and a mail provider whose first answer is lost."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

SUBSCRIPTIONS = {"sub_1001": {"id": "sub_1001", "status": "canceled"}}
sent = {}


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        found = SUBSCRIPTIONS.get(self.path.removeprefix("/v1/subscriptions/"))
        self.answer(200 if found else 404, found)

    def do_POST(self):
        mail = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Idempotency-Key"]
        if key not in sent:
            sent[key] = {"id": f"mail_{len(sent) + 1}"}
            print(f"Mailed {mail['subject']!r} to {mail['to']!r}", flush=True)
            if len(sent) == 1:
                return self.answer(504, None)
        return self.answer(200, sent[key])

    def answer(self, status, value):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


server = HTTPServer(("127.0.0.1", 9000), StandIn)
print("The stand-in is up.", flush=True)
server.serve_forever()
