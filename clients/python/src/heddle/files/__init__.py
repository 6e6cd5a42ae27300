"""Moves files to and from tasks, through the cluster's file store."""
