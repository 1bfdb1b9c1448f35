"""Draw steps.svg from the table of training steps in docs/reference/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs/reference"
LEFT, SPAN, TOP, ROW, BAR = 130, 440, 44, 47, 13  # pixels; SPAN is the length of a ratio of 1
SERIES = {"eager": "#b5cfe8", "compiled": "#5f94c9", "static": "#174a82"}


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{content}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR}" fill="{colour}"/>'


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    rows = re.findall(r"^\| (\w+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \| [\d.]+ \|", page, re.M)
    width, height = LEFT + SPAN + 50, TOP + ROW * len(rows) + 28
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for position, (name, colour) in enumerate(SERIES.items()):
        x = LEFT + 130 * position
        parts += [bar(x, 14, BAR, colour), text(x + BAR + 6, 25, f"ctorch, {name}")]
    for position, (name, *ratios) in enumerate(rows):
        y = TOP + ROW * position
        parts.append(text(LEFT - 8, y + 2 * BAR - 2, name, "end"))
        for ratio, colour in zip(ratios, SERIES.values(), strict=True):
            length = SPAN * float(ratio)
            parts += [bar(LEFT, y, length, colour), text(LEFT + length + 5, y + BAR - 2, ratio)]
            y += BAR
    parts += [
        f'<path d="M{LEFT + SPAN} 32V{height - 28}" stroke="#c0392b" stroke-dasharray="4"/>',
        text(LEFT + SPAN, 25, "PyTorch", "middle"),
        text(LEFT, height - 10, "time for a training step, over that of PyTorch's best set-up"),
    ]
    head = f'width="{width}" height="{height}" font-family="sans-serif" font-size="12"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"]
    (DOCS / "steps.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
