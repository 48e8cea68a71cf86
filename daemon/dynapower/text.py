"""Text that users typed: keeps it from acting as anything else, and guesses what was meant."""

from collections.abc import Iterable


def printable(text: str, longest: int = 200) -> str:
    """One bounded line with no control characters, safe for a log, a terminal or a hook."""
    if len(text) > longest:
        text = text[: longest - 3] + "..."
    return "".join(char if char.isprintable() else "?" for char in text)


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or nothing."""
    from difflib import get_close_matches  # the hook client imports this module, and must be quick

    close = get_close_matches(typed[:100].lower(), list(known), n=1)
    return f" Did you mean {printable(close[0])!r}?" if close else ""
