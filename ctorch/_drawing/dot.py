"""Writing Graphviz's language."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ctorch.frontend.core.text import Text

# Fill colours: an op, a value that enters or leaves, a parameter, and several ops as one.
OP, VALUE, STATE, GROUP = "#ffffff", "#dbeafe", "#dcfce7", "#fef3c7"

_LONGEST_LABEL = 2000  # Graphviz refuses a string of over 16,384 bytes

_STYLE = (
    'graph [fontname="Helvetica", fontsize=10, labeljust=l, ranksep=0.3, color="#9ca3af"]',
    'node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", height=0.3]',
    'edge [color="#4b5563", arrowsize=0.7]',
)


class Picture(Text):
    """Graphviz text. A notebook shows the drawing where Graphviz's program `dot` is installed."""

    def _repr_svg_(self) -> str | None:
        if (program := shutil.which("dot")) is None:
            return None
        command = [program, "-Tsvg"]
        return subprocess.run(
            command, input=self.encode(), capture_output=True, check=True
        ).stdout.decode()


@dataclass
class _Frame:
    boxes: list[str] = field(default_factory=list)
    inner: dict[str, _Frame] = field(default_factory=dict)


class Drawing:
    """Boxes, in nested frames, and the arrows between them."""

    def __init__(self) -> None:
        self._root, self._count = _Frame(), 0
        self._arrows: dict[tuple[int, int], None] = {}

    def box(self, lines: Sequence[str], colour: str = OP, within: Sequence[str] = ()) -> int:
        """Add a box inside the frames whose titles are `within`, and return its number."""
        frame = self._root
        for title in within:
            frame = frame.inner.setdefault(title, _Frame())
        self._count += 1
        frame.boxes.append(f'n{self._count} [label={_quoted(lines)}, fillcolor="{colour}"]')
        return self._count

    def arrow(self, source: int, target: int) -> None:
        if source != target:
            self._arrows[source, target] = None

    def picture(self) -> Picture:
        arrows = (f"n{source} -> n{target}" for source, target in self._arrows)
        lines = (*_STYLE, *_statements(self._root, "cluster"), *arrows)
        return Picture("\n".join(["digraph {", *(f"  {line}" for line in lines), "}"]))


def _statements(frame: _Frame, name: str) -> Iterator[str]:
    yield from frame.boxes
    for position, (title, inner) in enumerate(frame.inner.items()):
        yield f"subgraph {name}_{position} {{"
        yield f"  label={_quoted([title])}"
        yield from (f"  {line}" for line in _statements(inner, f"{name}_{position}"))
        yield "}"


def _quoted(lines: Sequence[str]) -> str:
    """A label in which every character stands for itself."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\0": " "})
    text = "\n".join(filter(None, lines))
    text = text[:_LONGEST_LABEL] + "..." * (len(text) > _LONGEST_LABEL)
    return f'"{text.translate(escapes)}"'
