//! What happens to a request before and after its handler.

pub mod caller;
pub mod forward;
pub mod freshness;
pub mod origin;
pub mod whereabouts;
