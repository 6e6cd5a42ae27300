"""Fits a line to points.csv by gradient descent, at the rate that this task's index picks."""

import csv
import json
import math
import os
from pathlib import Path

STEPS = 200


def fit(points: list[tuple[float, float]], rate: float) -> tuple[float, float]:
    """Returns the line's slope and its intercept."""
    slope = intercept = 0.0
    for _ in range(STEPS):
        errors = [(slope * x + intercept - y, x) for x, y in points]
        slope -= rate * sum(error * x for error, x in errors) / len(points)
        intercept -= rate * sum(error for error, _ in errors) / len(points)
    return slope, intercept


def main() -> None:
    with Path("points.csv").open(newline="") as file:
        points = [(float(x), float(y)) for x, y in csv.reader(file)]
    rate = 2.0 ** -int(os.environ["HEDDLE_TASK_INDEX"])
    slope, intercept = fit(points, rate)
    error = math.hypot(*(slope * x + intercept - y for x, y in points))
    result = {"rate": rate, "slope": slope, "intercept": intercept, "error": error}
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
