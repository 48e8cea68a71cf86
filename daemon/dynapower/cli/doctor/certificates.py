"""When a file's certificates expire. `ssl` tells that only of an authority's, or of a peer's."""

import re
import ssl
from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

_PEM = re.compile(f"{ssl.PEM_HEADER}(.*?){ssl.PEM_FOOTER}".encode(), re.DOTALL)
_SEQUENCE, _UTC_TIME = 0x30, 0x17


def expiries_s(path: Path) -> list[float]:
    """For a file that OpenSSL has accepted."""
    return [_expiry_s(b64decode(text)) for text in _PEM.findall(path.read_bytes())]


def _expiry_s(der: bytes) -> float:
    """By the layout in RFC 5280, section 4.1."""
    _, certificate = next(_elements(der))
    _, signed = next(_elements(certificate))
    _algorithm, _issuer, validity, *_ = (v for tag, v in _elements(signed) if tag == _SEQUENCE)
    _, (tag, text) = _elements(validity)
    century = "" if tag != _UTC_TIME else "19" if text >= b"50" else "20"
    moment = datetime.strptime(century + text.decode(), "%Y%m%d%H%M%SZ")
    return moment.replace(tzinfo=UTC).timestamp()


def _elements(der: bytes) -> Iterator[tuple[int, bytes]]:
    while der:
        tag, size, start = der[0], der[1], 2
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(der[2:start])
        yield tag, der[start : start + size]
        der = der[start + size :]
