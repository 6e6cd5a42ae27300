//! Amounts of what a node has and a container takes.

use std::fmt;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub memory_mb: u64,
    pub vcores: u64,
}

impl Resources {
    pub fn new(memory_mb: u64, vcores: u64) -> Self {
        Self { memory_mb, vcores }
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.memory_mb <= room.memory_mb && self.vcores <= room.vcores
    }

    pub fn saturating_sub(&self, other: &Self) -> Self {
        Self {
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
            vcores: self.vcores.saturating_sub(other.vcores),
        }
    }

    pub fn times(&self, count: u64) -> Self {
        Self {
            memory_mb: self.memory_mb.saturating_mul(count),
            vcores: self.vcores.saturating_mul(count),
        }
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.memory_mb += other.memory_mb;
        self.vcores += other.vcores;
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        assert!(other.fits_in(self), "cannot take {other} from {self}");
        *self = self.saturating_sub(other);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.vcores == 1 { "" } else { "s" };
        write!(formatter, "<{} MB, {} vcore{plural}>", self.memory_mb, self.vcores)
    }
}
