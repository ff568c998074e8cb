import hmac, time

# `body` is the bytes as they arrived: request.body in Django, request.get_data() in Flask.
def verify(secret: str, headers, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in headers.items()}
    sent = headers.get("x-arkvory-timestamp", "")
    wanted = "sha256=" + hmac.digest(secret.encode(), f"{sent}.".encode() + body, "sha256").hex()
    is_recent = sent.isdecimal() and abs(time.time() - float(sent)) <= 300
    # While a secret is being replaced there are several signatures, and any will do.
    given = headers.get("x-arkvory-signature", "").encode().split(b",")
    return secret != "" and is_recent and any(hmac.compare_digest(it, wanted.encode()) for it in given)
