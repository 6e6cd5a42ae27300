//! Tests of pulling, from Debian's `docker-registry` on loopback and from layouts.

mod access;
mod cache;
mod configs;
mod faults;
mod pulling;
mod references;
mod support;
mod unpacking;
