"""Parses sizes, durations, times and arrays, in the notation of the command line."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

Duration = float | str | timedelta
"""Seconds, a `timedelta`, or text such as "90s" and "1h 30m"."""

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MEGABYTES = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}
_NUMBER = r"\d+(?:\.\d+)?"


def seconds(duration: Duration) -> float:
    amount: object = duration
    if isinstance(duration, timedelta):
        amount = duration.total_seconds()
    elif isinstance(duration, str):
        term = rf"\s*({_NUMBER})\s*(ms|[smhdw])\s*"
        if re.fullmatch(_NUMBER, duration):
            amount = float(duration)
        elif re.fullmatch(f"(?:{term})+", duration):
            amount = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(term, duration))
    if not isinstance(amount, int | float) or not 0 <= amount < math.inf:
        raise ValueError(f"{duration!r} is not a duration, such as 30, '90s' or '2h'")
    return amount


def whole_seconds(duration: Duration) -> int:
    return math.ceil(seconds(duration))


def megabytes(size: int | str) -> int:
    """A bare number is megabytes. As on the command line, 1G is 1,024M."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([KMGT])(?:I?B)?)?", str(size).strip().upper())
    if not match:
        raise ValueError(f"{size!r} is not a size, such as 512, '500M' or '2G'")
    return math.ceil(float(match[1]) * _MEGABYTES[match[2] or "M"])


def timestamp_ms(time: datetime | Duration) -> int:
    """A duration counts back from now."""
    if isinstance(time, datetime):
        return int(time.timestamp() * 1000)
    return max(0, int((datetime.now().timestamp() - seconds(time)) * 1000))


def format_indexes(indexes: Iterable[int]) -> str:
    """Returns an array such as "5-8,20"."""
    if isinstance(indexes, range) and indexes:
        first, last = sorted((indexes[0], indexes[-1]))
        if first >= 0:
            return f"{first}-{last}:{abs(indexes.step)}".removesuffix(":1")
    runs: list[list[int]] = []
    for index in sorted(set(indexes)):
        if runs and index == runs[-1][1] + 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    if not runs or runs[0][0] < 0:
        raise ValueError("it needs at least one index, and none below 0")
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def parse_indexes(array: str) -> Iterator[int]:
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", array):
        yield from range(int(first), int(last or first) + 1, int(step or 1))
