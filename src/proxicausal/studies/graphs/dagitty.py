"""Reading and writing the graph language of dagitty."""

import re
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, NoReturn

from ...errors import DataError

# Real graphs nest braces two or three deep; the limit keeps the parser's recursion short.
MAX_DEPTH = 50
GRAPH_TYPES = ("dag", "digraph")
OTHER_GRAPH_TYPES = ("mag", "pdag", "pag", "graph")
ARROWS = ("->", "<-", "<->")

_TOKEN = re.compile(
    r"""(?P<space>[\s\ufeff]+|(?:\#|//)[^\n]*)
      | "(?P<quoted>(?:\\"|[^"])*+)"
      | (?P<edge><->|<-@|@->|@-@|--@|@--|->|<-|--)
      | (?P<word>-?[\w.]+(?:(?<=\d[eE])[-+]\d+)?)
      | (?P<mark>[{}\[\]=,;])
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
# The web editor offers its text wrapped in R: g <- dagitty('dag { ... }').
_R_CALL = re.compile(r"""\bdagitty\s*\(\s*(['"])((?:(?!\1)[^\\]|\\.)*)\1""", re.DOTALL)
_PLAIN_NAME = re.compile(r"[0-9A-Za-z_.]+")
# Within quotes, a backslash is itself except before a quote, or before a line break, which it cancels.
_ESCAPE = re.compile(r'\\(?:(")|\r?\n)')
# dagitty has no way to write these in a name.
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_RESERVED = ("graph", "node")


@dataclass
class Sketch:
    """A graph as it was written down: nodes with their attributes, `->` edges and `<->` edges."""

    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    directed: set[tuple[str, str]] = field(default_factory=set)
    bidirected: set[tuple[str, str]] = field(default_factory=set)

    def join(self, left: str, arrow: str, right: str) -> None:
        if left == right:
            raise DataError(f"The graph has an edge from {left!r} to itself. Remove it.")
        if arrow == "<->":
            self.bidirected.add((min(left, right), max(left, right)))
        else:
            self.directed.add((left, right) if arrow == "->" else (right, left))


class _Token(NamedTuple):
    kind: str  # "word", "quoted", "edge", "stray", "end", or a punctuation mark itself
    text: str
    offset: int


def parse(text: str) -> Sketch:
    """Read `dag { ... }`, or only what stands between its braces."""
    if call := _R_CALL.search(text):
        text = re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), call[2])
    return _Parser(text).graph()


def write(sketch: Sketch) -> str:
    """Text that `parse` reads back as the same graph."""
    lines = []
    for name, attributes in sketch.nodes.items():
        settings = [key if value is True else f"{key}={_quoted(str(value))}" for key, value in attributes.items()]
        lines.append(_quoted(name) + (f" [{','.join(settings)}]" if settings else ""))
    for arrow, edges in (("->", sketch.directed), ("<->", sketch.bidirected)):
        lines += [f"{_quoted(left)} {arrow} {_quoted(right)}" for left, right in sorted(edges)]
    return "\n".join(["dag {", *lines, "}"])


def with_acceptable_names(sketch: Sketch) -> Sketch:
    """Control characters become spaces, and a name that is reserved, or that then clashes, gains an underscore."""
    names: dict[str, str] = {}
    for name in sketch.nodes:
        new = _CONTROL.sub(" ", name)
        while new in _RESERVED or (new != name and new in (*sketch.nodes, *names.values())):
            new += "_"
        names[name] = new
    edges = ({(names[left], names[right]) for left, right in each} for each in (sketch.directed, sketch.bidirected))
    return Sketch({names[name]: attributes for name, attributes in sketch.nodes.items()}, *edges)


def _quoted(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name) and name not in _RESERVED:
        return name
    # A cancelled line break keeps a backslash from acting on the closing quote, or on a real line break.
    return '"' + re.sub(r"(?<=\\)(?=\r?\n|\Z)", r"\\\n", name).replace('"', r"\"") + '"'


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for found in _TOKEN.finditer(text):
        kind = str(found.lastgroup)
        if kind == "quoted":
            tokens.append(_Token(kind, _ESCAPE.sub(r"\1", found[kind]), found.start()))
        elif kind != "space":
            tokens.append(_Token(found[0] if kind == "mark" else kind, found[0], found.start()))
    return [*tokens, _Token("end", "", len(text))]


class _Parser:
    """Recursive descent. A statement is a chain of nodes or braced groups, joined by arrows."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.position = text, _tokens(text), 0
        self.sketch = Sketch()

    def graph(self) -> Sketch:
        self._skip_heading()
        self._statements(until="end", depth=0)
        return self.sketch

    def _skip_heading(self) -> None:
        """Pass over `[strict] dag [name]`, so that the body reads as one braced group."""
        start = int(self.tokens[0][:2] == ("word", "strict"))
        kind, *following = self.tokens[start : start + 3]
        kinds = [token.kind for token in following]
        named = kinds in (["word", "{"], ["quoted", "{"])
        if kind.kind != "word" or not (named or kinds[:1] == ["{"]):
            return
        if kind.text.lower() in OTHER_GRAPH_TYPES:
            raise DataError(f"The graph is a {kind.text!r}, and only a 'dag' can be used. Direct every edge.")
        if kind.text.lower() in GRAPH_TYPES:
            self.position = start + 1 + named

    def _statements(self, until: str, depth: int) -> list[str]:
        """Read up to a closing token, and give the nodes that were named on the way."""
        names = []
        while not self._takes(until):
            if self._takes(";") or self._takes(","):
                continue
            following = "end" if self._next.kind == "end" else self.tokens[self.position + 1].kind
            if following == "=":
                self._setting()  # of the whole graph, such as its bounding box
            elif following == "[" and self._next[:2] == ("word", "graph"):
                self.position += 1
                self._attributes()  # the same, in brackets
            else:
                names += self._chain(depth)
        return list(dict.fromkeys(names))

    def _chain(self, depth: int) -> list[str]:
        names = left = self._operand(depth)
        attributes = self._attributes()
        for name in left:
            self.sketch.nodes[name] |= attributes
        while self._next.kind == "edge":
            arrow = self._next.text
            if arrow not in ARROWS:
                self._fail("'->', '<-' or '<->', since every edge needs a direction")
            self.position += 1
            right = self._operand(depth)
            self._attributes()  # those of an edge only say how to draw or simulate it
            for tail, head in product(left, right):
                self.sketch.join(tail, arrow, head)
            names, left = names + right, right
        return names

    def _operand(self, depth: int) -> list[str]:
        if self._takes("{"):
            if depth == MAX_DEPTH:
                self._fail(f"braces nested at most {MAX_DEPTH} deep")
            return self._statements(until="}", depth=depth + 1)
        if self._next.kind == "word" and self._next.text.startswith("-"):
            self._fail("an arrow, or quotes around a name with a hyphen")
        name = self._name("a node's name" + (" or '}'" if depth else ""))
        self.sketch.nodes.setdefault(name, {})
        return [name]

    def _attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        while self._takes("["):
            while not self._takes("]"):
                if not (self._takes(",") or self._takes(";")):
                    attributes |= self._setting()
        return attributes

    def _setting(self) -> dict[str, Any]:
        key = self._name("an attribute or ']'")
        return {key: self._name("a value") if self._takes("=") else True}

    def _name(self, expected: str) -> str:
        token = self._next
        if not (self._takes("word") or self._takes("quoted")):
            self._fail(expected)
        return token.text

    @property
    def _next(self) -> _Token:
        return self.tokens[self.position]

    def _takes(self, kind: str) -> bool:
        found = self._next.kind == kind
        self.position += found
        return found

    def _fail(self, expected: str) -> NoReturn:
        token = self._next
        line = self.text.count("\n", 0, token.offset) + 1
        found = "the end of the text" if token.kind == "end" else repr(token.text)
        raise DataError(f"Cannot read line {line} of the graph: expected {expected}, but found {found}.")
