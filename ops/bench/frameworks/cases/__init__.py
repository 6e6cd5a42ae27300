"""Importing a module adds its cases to `case.CASES`."""

from . import auxiliary, faults, files, flink, images, mapreduce, secure, shell, spark, staging, tez

__all__ = [
    "auxiliary",
    "faults",
    "files",
    "flink",
    "images",
    "mapreduce",
    "secure",
    "shell",
    "spark",
    "staging",
    "tez",
]
