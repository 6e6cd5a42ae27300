"""Prints the version of the image that the driver and the executors run in, and a sum."""

import importlib
import sys
from pathlib import Path


def place(_: object = None) -> str:
    return f"{Path('/version').read_text()} {sys.prefix}"


if __name__ == "__main__":
    with importlib.import_module("pyspark").SparkContext() as spark:
        numbers = spark.parallelize(range(1000), 2)
        print("places:", place(), numbers.map(place).distinct().collect(), "sum:", numbers.sum())
