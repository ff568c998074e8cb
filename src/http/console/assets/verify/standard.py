import base64, hmac, time

# `body` is the bytes as they arrived: request.body in Django, request.get_data() in Flask.
def verify(secret: str, headers, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in headers.items()}
    sent = headers.get("webhook-timestamp", "")
    key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    signed = f"{headers.get('webhook-id')}.{sent}.".encode() + body
    wanted = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    is_recent = sent.isdecimal() and abs(time.time() - float(sent)) <= 300
    # While a secret is being replaced there are several signatures, and any will do.
    given = headers.get("webhook-signature", "").encode().split(b" ")
    return len(key) >= 16 and is_recent and any(hmac.compare_digest(it, wanted) for it in given)
