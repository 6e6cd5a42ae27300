"""The headline medians as an SVG picture: one panel of bars for each, on its own linear scale."""

from statistics import median

from .rows import HEADLINES, MORE_IS_BETTER, Results, Row
from .table import figure

PANEL_WIDTH, PANEL_HEIGHT = 440, 136
LABEL_WIDTH, BAR_MAX, LINE = 92, 260, 24
STYLE = "font:13px sans-serif;fill:#1f2328"


def chart(results: Results, ours: str) -> str:
    width, height = 2 * PANEL_WIDTH, (len(HEADLINES) + 1) // 2 * PANEL_HEIGHT + 16
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" style="{STYLE}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for place, row in enumerate(HEADLINES):
        x, y = place % 2 * PANEL_WIDTH + 16, place // 2 * PANEL_HEIGHT + 28
        lines += [f'<g transform="translate({x} {y})">', *panel(row, results, ours), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def panel(row: Row, results: Results, ours: str) -> list[str]:
    medians = {name: median(column[row]) for name, column in results.items() if row in column}
    title = row.value.replace("`", "").replace("Without service after", "After")
    better = "more" if row in MORE_IS_BETTER else "less"
    lines = [f'<text><tspan font-weight="bold">{title}</tspan> ({better} is better)</text>']
    for place, (name, value) in enumerate(medians.items(), 1):
        y, length = place * LINE, max(1, round(BAR_MAX * value / max(medians.values())))
        colour = "#0b6e75" if name == ours else "#aab2ba"
        lines += [
            f'<text y="{y}">{name}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 6}" y="{y}">{figure(value)}</text>',
        ]
    return lines
