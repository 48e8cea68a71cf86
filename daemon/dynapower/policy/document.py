"""Reads YAML as plain text values, and remembers the line of each."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import yaml

from dynapower.errors import DynaPowerError
from dynapower.files import read_text
from dynapower.text import printable

MOST_BYTES, MOST_DEPTH, LONGEST_VALUE = 1_000_000, 16, 4096
# For the files of one configuration together, with their aliases written out.
MOST_VALUES, MOST_CHARACTERS = 100_000, 4_000_000
Place = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Spaces and quotes that come with text pasted from a web page or a word processor.
_PASTED = {0xA0: " ", 0x2007: " ", 0x202F: " ", 0x2009: " ", 0x200B: None, 0xFEFF: None}
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"
_PLAIN_TAGS = {f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "map", "seq")}
_HINTS = {
    r"^ *\t|-\t": "Indent with spaces, not tabs",
    r"^ *```": "Delete this line, which is Markdown",
    r"^(<{7}|={7}|>{7})": "Finish the merge that left this line",
    r"^ *[\u2013\u2014\u2022]": "Start a list's item with a plain '-'",
    r"\{\{|\{%": "Fill in the template first",
    r"[\s\[,]\*": 'Put a pattern that starts with * in quotes: "*gemm*"',
    r"^[ -]*\w+ *=": "Write key: value, with no '='",
    r"^[ -]*\w+:\S": "Put a space after the colon",
    r"^[ -]*\w+: +[^\s{\[\"'][^#]*: ": "Put a value that holds ': ' in quotes",
    r"\w\[": 'Put a pattern with [ ] in quotes: "gpu[12]"',
}
_LAST_HINT = "Check the indentation, quotes and brackets, here and just above"


@dataclass
class Tally:
    """What has been read so far."""

    values: int = 0
    characters: int = 0


class Document:
    """YAML's own typing is not applied, so a policy named `off` or `1.10` keeps its name.
    A blank value, `null` and `~` are None."""

    def __init__(self, path: Path, tally: Tally | None = None, text: str | None = None) -> None:
        self.path, self._tally = path, tally or Tally()
        self._lines: dict[Place, int] = {}
        self._seen: set[yaml.Node] = set()
        text = read_text(path, MOST_BYTES) if text is None else text
        text = re.sub(r"\r\n?", "\n", text).translate(_PASTED)
        self._count(1, values=0, characters=len(text))
        if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
            problem = f"this is not text: it holds U+{ord(found[0]):04X}. Save it as plain UTF-8"
            raise self._error(text.count("\n", 0, found.start()) + 1, problem)
        try:
            self._check_events(text)
            roots = [root for root in yaml.compose_all(text, _LOADER) if not _is_blank(root)]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text.split("\n")) from error
        if len(roots) > 1:
            problem = "a second document starts here. Delete the '---' and join the two"
            raise self._error(roots[1].start_mark.line + 1, problem)
        self.content = self._convert(roots[0], ()) if roots else {}
        self._seen.clear()

    def line(self, place: Place) -> int:
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def where(self, place: Place) -> str:
        return f"{self.path}:{self.line(place)}"

    def _check_events(self, text: str) -> None:
        """Before any tree is built, which deep nesting would crash."""
        # The parser's time grows with the square of their number.
        if found := re.search(r"^%TAG", text, re.MULTILINE):
            raise self._error(text.count("\n", 0, found.start()) + 1, "%TAG is not read. Delete it")
        depth = 0
        for count, event in enumerate(yaml.parse(text, _LOADER)):
            line = event.start_mark.line + 1 if event.start_mark else 1
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            self._check_size(line, depth, self._tally.values + count // 2)
            if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
                problem = f"the YAML tag {printable(tag, 60)!r} is not read. Write the value itself"
                raise self._error(line, f"{problem}: '!' neither includes nor negates")

    def _check_size(self, line: int, depth: int, values: int) -> None:
        if depth > MOST_DEPTH:
            problem = f"nested deeper than the limit of {MOST_DEPTH} levels"
            raise self._error(line, f"{problem}. Look for an open bracket, or an alias of itself")
        if values > MOST_VALUES:
            raise self._too_much(line, f"{MOST_VALUES:,} values")

    def _count(self, line: int, values: int, characters: int, depth: int = 0) -> None:
        self._tally.values += values
        self._tally.characters += characters
        self._check_size(line, depth, self._tally.values)
        if self._tally.characters > MOST_CHARACTERS:
            raise self._too_much(line, f"{MOST_CHARACTERS // 10**6} MB")

    def _too_much(self, line: int, limit: str) -> DynaPowerError:
        problem = f"more than the limit of {limit} in all files, with aliases written out"
        return self._error(line, f"{problem}. Shorten them")

    def _convert(self, node: yaml.Node, place: Place, depth: int = 0) -> object:
        line = node.start_mark.line + 1
        self._lines.setdefault(place, line)
        if isinstance(node, yaml.ScalarNode):
            text = self._text(node)
            return None if _is_blank(node) else text
        self._count(line, values=1, characters=0, depth=depth)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        return [self._convert(n, (*place, i), depth + 1) for i, n in enumerate(node.value)]

    def _text(self, node: yaml.ScalarNode) -> str:
        line, length = node.start_mark.line + 1, len(node.value)
        if length > LONGEST_VALUE:
            problem = f"a value is longer than the limit of {LONGEST_VALUE:,} characters"
            raise self._error(line, f"{problem}. Shorten it, or write a list")
        self._count(line, values=1, characters=length if node in self._seen else 0)
        self._seen.add(node)
        return unicodedata.normalize("NFC", node.value).strip().strip(_CURLY_QUOTES)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, object]:
        content: dict[str, object] = {}
        merged: list[yaml.Node] = []
        for key_node, value in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(line, "a key must be a plain word. Is this a template, unfilled?")
            key = self._text(key_node)
            if key == "<<":
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
                self._count(line, values=len(merged), characters=0)
                continue
            if key in content:
                problem = f"is there twice, first on line {self.line((*place, key))}"
                cure = "Keep one, or start a list's next item with '- '"
                raise self._error(line, f"{printable(key, 60)} {problem}. {cure}")
            self._lines.setdefault((*place, key), line)
            content[key] = self._convert(value, (*place, key), depth)
        for other in merged:
            inherited = self._convert(other, place, depth)
            if not isinstance(inherited, dict):
                raise self._error(other.start_mark.line + 1, "<< needs keys and values to merge")
            content |= {key: value for key, value in inherited.items() if key not in content}
        return content

    def _syntax_error(self, error: yaml.MarkedYAMLError, lines: list[str]) -> DynaPowerError:
        marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark] or [0]
        if "expected ':'" in str(error.problem) or "end of stream" in str(error.problem):
            marks.reverse()  # noticed only later
        at = min(marks[0], len(lines) - 1)
        if "nesting depth" in str(error.problem):  # libyaml's own limit, met while it looks ahead
            self._check_size(at + 1, MOST_DEPTH + 1, 0)
        suspects = [at, at - 1] if at and "mapping values" in str(error.problem) else [at]
        signs = (
            (n, h) for n in suspects for s, h in _HINTS.items() if re.search(s, lines[n][:500])
        )
        at, hint = next(signs, (at, _LAST_HINT))
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        return self._error(at + 1, f"not valid YAML: {printable(problem)}. {hint}")

    def _error(self, line: int, problem: str) -> DynaPowerError:
        return DynaPowerError(f"{self.path}:{line}: {problem}")


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null")
