"""Making other people's text fit for an index, a header or a terminal."""

import hashlib
import re

MAX_ID_LENGTH = 200
_PREFIX_LENGTH = 64


def storable_id(text: str) -> str:
    """Short printable ASCII as it is; anything else as a readable prefix, `~` and its SHA-256."""
    if len(text) <= MAX_ID_LENGTH and text.isascii() and text.isprintable():
        return text
    prefix = "".join(c if " " <= c <= "~" else "_" for c in text[:_PREFIX_LENGTH])
    return f"{prefix}~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"


def like_pattern(glob: str) -> str:
    """For SQL's LIKE. Only `*` is special in `glob`."""
    return re.sub(r"[\\%_]", r"\\\g<0>", glob).replace("*", "%")


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters and lone surrogates, which Postgres and terminals act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
