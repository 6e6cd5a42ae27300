"""Results as a Markdown table."""

from statistics import median

from .metrics import COMPARED, COUNTS, MORE_IS_BETTER, Metric, Results


def format_number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{float(f'{value:.3g}'):,.0f}"


def format_table(results: Results, baseline: str, title: str) -> str:
    """Each column but `baseline` also says how many times better `baseline` is."""
    lines = [f"| {title} | {' | '.join(results)} |", "|-" * (len(results) + 1) + "|"]
    for metric in Metric:
        cells = []
        for name, column in results.items():
            cells.append(format_cell(metric, column.get(metric, [])))
            is_compared = metric in COMPARED and name != baseline and metric in column
            if is_compared and (own := results.get(baseline, {}).get(metric)):
                ratio = median(column[metric]) / median(own)
                factor = 1 / ratio if metric in MORE_IS_BETTER else ratio
                cells[-1] += f", **{format_number(factor)}\u00d7**"
        if any(cells):
            lines.append(f"| {metric.value} | {' | '.join(cells)} |")
    return "\n".join(lines)


def format_cell(metric: Metric, samples: list[float]) -> str:
    if len(samples) < 2 or metric in COUNTS:
        return format_number(sum(samples)) if samples else ""
    middle, least, most = map(format_number, [median(samples), min(samples), max(samples)])
    return f"{middle} ({least} to {most})"
