//! The flags that give a daemon its auxiliary services.
