"""Reads YAML as plain text values, and remembers the line of each."""

import unicodedata
from pathlib import Path

import yaml

from dynapower.errors import DynaPowerError
from dynapower.files import read_text
from dynapower.text import printable

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1_000_000, 16, 100_000
Place = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Spaces and quotes that come with text pasted from a web page or a word processor.
_PASTED = {0xA0: " ", 0x2007: " ", 0x202F: " ", 0x2009: " ", 0x200B: None, 0xFEFF: None}
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"


class Document:
    """YAML's own typing is not applied, so a policy named `off` or `1.10` keeps its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        # Keys with nothing after them. They are left out of `content`.
        self.blanks: list[Place] = []
        text = read_text(path, MOST_BYTES).translate(_PASTED)
        try:
            self._check_depth(text)
            root = yaml.compose(text, _LOADER)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = mark.line if mark else 0
            problem = ", ".join(part for part in (error.context, error.problem) if part)
            hint = _hint("".join(text.splitlines()[line : line + 1]))
            raise self._error(line + 1, f"not valid YAML: {printable(problem)}{hint}") from error
        except yaml.YAMLError as error:
            raise DynaPowerError(f"{path}: not text: {str(error).splitlines()[0]}") from error
        self._values = 0
        self.content = (self._convert(root, ()) if root else None) or {}

    def where(self, place: Place) -> str:
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self.path}:{self._lines.get(place, 1)}"

    def _check_depth(self, text: str) -> None:
        depth = 0
        for count, event in enumerate(yaml.parse(text, _LOADER)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            self._check_size(event.start_mark.line + 1 if event.start_mark else 1, depth, count)

    def _check_size(self, line: int, depth: int, values: int) -> None:
        if depth > MOST_DEPTH:
            raise self._error(line, f"nested deeper than the limit of {MOST_DEPTH} levels")
        if values > MOST_VALUES:
            raise self._error(line, f"more than the limit of {MOST_VALUES} values, with aliases")

    def _convert(self, node: yaml.Node, place: Place, depth: int = 0) -> object:
        self._values += 1
        line = node.start_mark.line + 1
        self._check_size(line, depth, self._values)
        self._lines.setdefault(place, line)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(n, (*place, i), depth + 1) for i, n in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        return unicodedata.normalize("NFC", node.value).strip().strip(_CURLY_QUOTES)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: list[yaml.Node] = []
        for key_node, value in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(line, "a key must be a plain word")
            key = key_node.value.strip(_CURLY_QUOTES)
            if key == "<<":
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
                continue
            if key in own:
                raise self._error(line, f"{printable(key, 60)} is there twice. Keep one")
            self._lines.setdefault((*place, key), line)
            own[key] = self._convert(value, (*place, key), depth)
        for other in merged:
            inherited = self._convert(other, place, depth)
            if not isinstance(inherited, dict):
                raise self._error(other.start_mark.line + 1, "<< needs keys and values to merge")
            own = inherited | own
        self.blanks += [(*place, key) for key, value in own.items() if value is None]
        return {key: value for key, value in own.items() if value is not None}

    def _error(self, line: int, problem: str) -> DynaPowerError:
        return DynaPowerError(f"{self.path}:{line}: {problem}")


def _hint(line: str) -> str:
    if "\t" in line:
        return ". Indent with spaces, not tabs"
    return '. Put a pattern that starts with * in quotes: "*gemm*"' if "*" in line else ""
