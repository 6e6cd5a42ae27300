"""Runs Python functions as the tasks of jobs."""
