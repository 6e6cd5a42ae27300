//! Auxiliary services: code and programs that run beside a daemon.
