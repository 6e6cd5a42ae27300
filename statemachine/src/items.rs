//! Stores one of imbl's collections as a list. imbl's own decoder reserves room for as many items as
//! the bytes claim, so a wrong length would end the process.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<'a, C, S: Serializer>(items: &'a C, serializer: S) -> Result<S::Ok, S::Error>
where
    &'a C: IntoIterator<Item: Serialize>,
{
    // The encoding needs the length first, which not all of their iterators tell.
    Vec::from_iter(items).serialize(serializer)
}

pub fn deserialize<'de, C, D: Deserializer<'de>>(deserializer: D) -> Result<C, D::Error>
where
    C: IntoIterator<Item: DeserializeOwned> + FromIterator<C::Item>,
{
    Vec::<C::Item>::deserialize(deserializer).map(C::from_iter)
}
