//! The types that constrain where a job's tasks are placed.

use std::collections::{BTreeMap, BTreeSet};

use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::{CONSTRAINTS_MAX, NAME_BYTES_MAX};
use crate::text::words;
use crate::{Invalid, LabelName, within};

words! {
    Strategy, "a strategy" {
        /// Prefers the node with the most free memory.
        Spread = "spread",
        /// Prefers the node with the least free memory that is enough.
        Pack = "pack",
    }
}

words! {
    Scope, "a scope" {
        Node = "node",
        Rack = "rack",
    }
}

/// The tasks that an affinity or an anti-affinity refers to.
#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Neighbours {
    /// Selects the tasks of applications with this tag. If left out, the job's own tasks are
    /// selected.
    pub tag: Option<String>,
    /// Defaults to `node`.
    pub scope: Option<Scope>,
}

pub(crate) fn validate_labels_and_attributes(
    labels: &BTreeSet<LabelName>,
    attributes: &BTreeMap<LabelName, String>,
) -> Result<(), Invalid> {
    within("the number of labels", labels.len(), 0..=CONSTRAINTS_MAX)?;
    within("the number of attributes", attributes.len(), 0..=CONSTRAINTS_MAX)?;
    attributes.iter().try_for_each(|(name, value)| {
        within(&format!("the length of attribute {name}"), value.len(), 0..=NAME_BYTES_MAX)
    })
}
