"""A bar chart of comparisons, as SVG."""

import math
from html import escape

from benchmarks.results import Comparison

LEFT, PLOT, RIGHT, LINE = 290, 480, 50, 19
INK, GRID, BAR, SHORT = "#24292f", "#d8dee4", "#336791", "#bf8700"
LEGEND = (
    "Right of 1 is less server CPU than the baseline. A tick is a target; amber misses it, or is below 1."
)


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def bar(lane: Comparison, y: int, unit: float) -> list[str]:
    falls_short = lane.misses_target if lane.target else lane.ratio < 1
    return [
        text(LEFT - 8, y, lane.title, "end"),
        box(LEFT, y - 11, lane.ratio * unit, 13, SHORT if falls_short else BAR),
        box(LEFT + lane.target * unit - 1, y - 13, 2, 17, INK) if lane.target else "",
        text(LEFT + max(lane.ratio, lane.target or 0) * unit + 6, y, f"{lane.ratio:.2f}"),
    ]


def draw(groups: dict[str, list[Comparison]]) -> str:
    top = math.ceil(max(max(lane.ratio, lane.target or 0) for lanes in groups.values() for lane in lanes))
    unit, y = PLOT / top, LINE
    shapes = [text(12, y, LEGEND)]
    for title, lanes in groups.items():
        y += 2 * LINE
        shapes.append(text(LEFT - 8, y, title, "end", "bold"))
        for mark in range(top + 1):
            shapes.append(text(LEFT + mark * unit, y, str(mark), "middle"))
            shapes.append(box(LEFT + mark * unit, y + 5, 1, len(lanes) * LINE, INK if mark == 1 else GRID))
        for lane in lanes:
            y += LINE
            shapes += bar(lane, y, unit)

    width, height = LEFT + PLOT + RIGHT, y + LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">',
            box(0, 0, width, height, "white"),
            *filter(None, shapes),
            "</svg>\n",
        ]
    )
