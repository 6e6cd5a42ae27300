"""Reports the lines that executors read in files, in a shipped jar and in a shipped module."""

import importlib
import os
import sys
from pathlib import Path
from zipfile import ZipFile


def read(files: list[str]) -> str:
    assert all(os.access(it, os.X_OK) for it in files if not it.startswith("unpacked/"))
    lines = [line for it in files for line in Path(it).read_text().splitlines()]
    lines.append(ZipFile("extra.jar").read("resource.txt").decode())
    return " ".join([*lines, importlib.import_module("shipped").WORD])


if __name__ == "__main__":
    folder, *files = sys.argv[1:]
    with importlib.import_module("pyspark").SparkContext() as spark:
        texts = spark.parallelize(range(4), 4).map(lambda _: read(files)).collect()
    Path(folder, "result").write_text("\n".join(set(texts)))
