"""Keeps what users typed from acting as anything but text."""


def printable(text: str, longest: int = 200) -> str:
    """One bounded line with no control characters, safe for a log, a terminal or a hook."""
    if len(text) > longest:
        text = text[: longest - 3] + "..."
    return "".join(char if char.isprintable() else "?" for char in text)
