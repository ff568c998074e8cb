import hmac

# `body` is the bytes as they arrived: request.body in Django, request.get_data() in Flask.
def verify(secret: str, headers, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in headers.items()}
    wanted = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    return secret != "" and hmac.compare_digest(headers.get("x-archyl-signature", "").encode(), wanted.encode())
