"""Signature Version 4, written from AWS's description of it, to check mcp-valet's against."""

import hmac
import re
from hashlib import sha256
from urllib.parse import quote, unquote

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)"
)


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


class Signer:
    def __init__(self, key: str, scope: str, time: str) -> None:
        self.scope, self.time, self.previous = scope, time, ""
        self.key = f"AWS4{key}".encode()
        for part in scope.split("/"):
            self.key = hmac.digest(self.key, part.encode(), "sha256")

    def sign(self, kind: str, *lines: str) -> str:
        text = "\n".join([f"AWS4-HMAC-SHA256{kind}", self.time, self.scope, *lines])
        self.previous = hmac.digest(self.key, text.encode(), "sha256").hex()
        return self.previous

    def head(self, method: str, target: str, headers: dict[str, str], payload: str) -> str:
        path, _, query = target.partition("?")
        pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
        pairs = sorted([quote(unquote(word), safe="") for word in pair] for pair in pairs)
        lines = [
            method,
            path if "/s3/" in self.scope else quote(path),
            "&".join(map("=".join, pairs)),
            *(f"{name}:{' '.join(value.split())}" for name, value in headers.items()),
            "",
            ";".join(headers),
            payload,
        ]
        return self.sign("", digest("\n".join(lines).encode()))

    def chunk(self, data: bytes) -> str:
        return self.sign("-PAYLOAD", self.previous, digest(b""), digest(data))

    def trailer(self, line: bytes) -> str:
        return self.sign("-TRAILER", self.previous, digest(line + b"\n"))


def verify(keys: dict[str, tuple], method: str, target: str, headers, body: bytes) -> bytes | None:
    """The payload, if the request is signed with one of `keys`: a key and a token, by key ID."""
    claim = AUTHORIZATION.fullmatch(headers.get("Authorization", ""))
    if not claim or claim[1] not in keys:
        return None
    (key, token), names = keys[claim[1]], claim[3].split(";")
    must_be_signed = {"host"} | {it.lower() for it in headers if it.lower().startswith("x-amz-")}
    if headers.get("X-Amz-Security-Token") != token or must_be_signed - set(names):
        return None
    signer = Signer(key, claim[2], headers["X-Amz-Date"])
    payload = headers.get("X-Amz-Content-Sha256", digest(body))
    signed = {name: headers.get(name, "(missing)") for name in names}
    if signer.head(method, target, signed, payload) != claim[4]:
        return None
    if payload.startswith("STREAMING-"):
        return unchunk(body, signer if "HMAC" in payload else None, payload.endswith("TRAILER"))
    return body if payload in ("UNSIGNED-PAYLOAD", digest(body)) else None


def unchunk(body: bytes, signer: Signer | None, has_trailer: bool) -> bytes | None:
    chunks, at = [], 0
    while not chunks or chunks[-1]:
        end = body.index(b"\r\n", at)
        size, _, signature = body[at:end].decode().partition(";chunk-signature=")
        at = end + 2 + int(size, 16)
        chunks.append(body[end + 2 : at])
        at += 2 * bool(chunks[-1])
        if signer and signer.chunk(chunks[-1]) != signature:
            return None
    if signer and has_trailer:
        line, signature = body[at:].split()
        if signature.decode() != f"x-amz-trailer-signature:{signer.trailer(line)}":
            return None
    return b"".join(chunks)
