//! Fetches, checks, unpacks and caches the files that containers and services need.
