"""A receiver for all the signed formats, with nothing but Python.

    python3 receiver.py SECRET_FILE [PORT]
"""

import base64
import hmac
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer


def standard_key(secret: str) -> bytes:
    """The prefix and the padding are optional. Empty if the secret is not base64."""
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""


def verify(secret: str, headers, body: bytes) -> bool:
    """Whether a request is Hookrail's. `body` is the bytes as they arrived."""

    def mac(key, prefix):
        return hmac.digest(key, prefix.encode() + body, "sha256")

    def is_recent(seconds):
        return seconds.isdecimal() and abs(int(time.time()) - int(seconds[:20])) <= 300

    # In a rotation a header has several signatures, and any will do.
    def has(name, separator, signature):
        candidates = headers.get(name, "").split(separator)
        return any(hmac.compare_digest(given.encode(), signature.encode()) for given in candidates)

    if "webhook-signature" in headers:
        key, sent = standard_key(secret), headers.get("webhook-timestamp", "")
        digest = base64.b64encode(mac(key, f"{headers.get('webhook-id')}.{sent}.")).decode()
        return len(key) >= 16 and is_recent(sent) and has("webhook-signature", " ", f"v1,{digest}")
    if "x-arkvory-signature" in headers:
        sent = headers.get("x-arkvory-timestamp", "")
        return is_recent(sent) and has("x-arkvory-signature", ",", "sha256=" + mac(secret.encode(), f"{sent}.").hex())
    return has("x-archyl-signature", ",", "sha256=" + mac(secret.encode(), "").hex())


class Receiver(BaseHTTPRequestHandler):
    # A real receiver keeps these in its database, in the transaction that acts on the event.
    seen = set()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not verify(self.server.secret, self.headers, body):
            return self.send_error(401, "bad signature")
        message = json.loads(body)
        if "svix-id" in self.headers:  # The body is the event's data alone, so the id is in a header.
            message = {"id": self.headers["webhook-id"]}
        for event in message["data"] if message.get("type") == "batch" and "id" not in message else [message]:
            key = event.get("id") or f"{event['event']}@{event['timestamp']}"
            if key not in self.seen:
                print("handled", key, flush=True)
            self.seen.add(key)
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 9000), Receiver)
    with open(sys.argv[1], encoding="utf-8-sig") as file:
        server.secret = file.read().strip()
    print(f"listening on http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
