"""Results as a Markdown table."""

from statistics import median

from .rows import COMPARED, COUNTS, MORE_IS_BETTER, Results, Row


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{float(f'{value:.3g}'):,.0f}"


def table(results: Results, ours: str | None = None) -> str:
    """With `ours`, the other columns say how many times better that one is."""
    lines = [f"| | {' | '.join(results)} |", "|-" * (len(results) + 1) + "|"]
    for row in Row:
        cells = []
        for name, column in results.items():
            cells.append(cell(row, column.get(row, [])))
            is_compared = row in COMPARED and name != ours and row in column
            if is_compared and (own := results.get(ours or "", {}).get(row)):
                ratio = median(column[row]) / median(own)
                cells[-1] += f", **{figure(1 / ratio if row in MORE_IS_BETTER else ratio)}\u00d7**"
        if any(cells):
            lines.append(f"| {row.value} | {' | '.join(cells)} |")
    return "\n".join(lines)


def cell(row: Row, samples: list[float]) -> str:
    if len(samples) < 2 or row in COUNTS:
        return figure(sum(samples)) if samples else ""
    return f"{figure(median(samples))} ({figure(min(samples))} to {figure(max(samples))})"
