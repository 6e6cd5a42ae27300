//! A daemon's auxiliary services, as `/v1` shows them.
