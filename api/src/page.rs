//! Lists that come a page at a time.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Present if more follow: pass it as `cursor` to get them.
    pub next: Option<String>,
}
