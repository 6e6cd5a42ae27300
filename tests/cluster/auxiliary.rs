//! Auxiliary services.
