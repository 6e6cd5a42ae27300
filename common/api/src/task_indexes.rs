//! Sets of task indexes, in the notation of Slurm's job arrays: `5-8,20` or `0-15:4`.

#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::limits::ARRAY_RANGES_MAX;
use crate::text::{schema_as_text, serde_as_text};
use crate::{Invalid, quoted};

/// A set of task indexes. Its size in memory depends on the number of its ranges, and not on their
/// lengths.
///
/// An index's *position* is the number of smaller indexes in the set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskIndexes {
    /// The ranges in ascending order, each with the position of its first index. Each range ends
    /// before the next begins.
    ranges: Vec<(u64, IndexRange)>,
}

/// Every `step`th index from `first` to `last`, which are both in the range. A range of one index
/// has a step of 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IndexRange {
    first: u32,
    last: u32,
    step: u32,
}

impl TaskIndexes {
    /// The indexes of a job that has `count` tasks and no array.
    pub fn from_zero(count: u32) -> Self {
        Self::from_ascending(count.checked_sub(1).map(|last| IndexRange::new(0, last, 1)))
    }

    pub fn len(&self) -> u64 {
        self.ranges.last().map_or(0, |(position, range)| position + range.len())
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn range_count(&self) -> usize {
        self.ranges.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().flat_map(|(_, range)| range.iter())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.position_of(index).is_some()
    }

    pub fn position_of(&self, index: u32) -> Option<u32> {
        let later = self.ranges.partition_point(|(_, range)| range.last < index);
        let (position, range) = self.ranges.get(later)?;
        let offset = index.checked_sub(range.first).filter(|offset| offset % range.step == 0)?;
        Some(*position as u32 + offset / range.step)
    }

    pub fn index_at(&self, position: u32) -> Option<u32> {
        let (start, range) = self.ranges_from(position).first()?;
        Some(range.index_at(u64::from(position) - start))
    }

    /// Returns the indexes at `positions`, which must be in ascending order and must not overlap.
    pub fn select(&self, positions: impl IntoIterator<Item = Range<u32>>) -> Self {
        let wanted = positions.into_iter().filter(|positions| !positions.is_empty());
        Self::from_ascending(wanted.flat_map(|positions| {
            let (from, to) = (u64::from(positions.start), u64::from(positions.end));
            let ranges = self.ranges_from(positions.start).iter();
            ranges.take_while(move |(start, _)| *start < to).map(move |(start, range)| {
                let first = range.index_at(from.saturating_sub(*start));
                let last = range.index_at((to - start).min(range.len()) - 1);
                IndexRange::new(first, last, range.step)
            })
        }))
    }

    /// The range that has `position`, and all later ranges.
    fn ranges_from(&self, position: u32) -> &[(u64, IndexRange)] {
        let is_earlier =
            |(start, range): &(u64, IndexRange)| start + range.len() <= position.into();
        &self.ranges[self.ranges.partition_point(is_earlier)..]
    }

    /// Each of `ranges` must end before the next begins.
    fn from_ascending(ranges: impl IntoIterator<Item = IndexRange>) -> Self {
        let mut set = Self::default();
        for mut range in ranges {
            while let Some(joined) = set.ranges.last().and_then(|(_, last)| last.join(range)) {
                set.ranges.pop();
                range = joined;
            }
            set.ranges.push((set.len(), range));
        }
        set
    }

    /// Builds a set from ranges that overlap or interleave, by listing every index.
    fn from_overlapping(ranges: &[IndexRange]) -> Result<Self, Invalid> {
        let count: u64 = ranges.iter().map(|range| range.len()).sum();
        Invalid::unless(count <= ARRAY_RANGES_MAX as u64, || {
            format!("ranges may overlap only in an array of up to {ARRAY_RANGES_MAX} indexes")
        })?;
        let mut indexes = Vec::from_iter(ranges.iter().flat_map(|range| range.iter()));
        indexes.sort_unstable();
        indexes.dedup();
        Ok(Self::from_ascending(indexes.into_iter().map(|index| IndexRange::new(index, index, 1))))
    }
}

impl IndexRange {
    /// `last` is rounded down to an index that the steps reach.
    fn new(first: u32, last: u32, step: u32) -> Self {
        let last = last - (last - first) % step;
        Self { first, last, step: if first == last { 1 } else { step } }
    }

    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    fn index_at(self, position: u64) -> u32 {
        self.first + position as u32 * self.step
    }

    /// Returns one range for `self` and `next`, if `next` continues `self`. Two lone indexes are
    /// joined only if they are adjacent, since `3,7` is easier to read than `3-7:4`.
    fn join(self, next: Self) -> Option<Self> {
        let step = self.step.max(next.step);
        let has_step = |range: Self| range.step == step || range.first == range.last;
        (next.first - self.last == step && has_step(self) && has_step(next))
            .then(|| Self::new(self.first, next.last, step))
    }
}

impl FromStr for IndexRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |digits: &str| {
            Invalid::unless(
                !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit()),
                || {
                    format!(
                        "{} is not an index or a range, such as 20, 5-8 or 0-15:4",
                        quoted(text)
                    )
                },
            )?;
            let too_large = |_| Invalid(format!("{} is over {}", quoted(digits), u32::MAX));
            digits.parse::<u32>().map_err(too_large)
        };
        let (first, rest) = text.split_once('-').unwrap_or((text, text));
        let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        Invalid::unless(first <= last, || format!("{} ends before it begins", quoted(text)))?;
        Invalid::unless(step > 0, || format!("{} has a step of 0", quoted(text)))?;
        Ok(Self::new(first, last, step))
    }
}

/// The ranges may come in any order, and an index that is named twice counts once. The empty text is
/// the empty set.
impl FromStr for TaskIndexes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let ranges = text.split(',').map(|range| range.trim().parse());
        let mut ranges = ranges.collect::<Result<Vec<IndexRange>, _>>()?;
        ranges.sort_unstable();
        match ranges.windows(2).all(|pair| pair[0].last < pair[1].first) {
            true => Ok(Self::from_ascending(ranges)),
            false => Self::from_overlapping(&ranges),
        }
    }
}

impl fmt::Display for TaskIndexes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &(position, IndexRange { first, last, step }) in &self.ranges {
            let comma = if position == 0 { "" } else { "," };
            match step {
                _ if first == last => write!(formatter, "{comma}{first}")?,
                1 => write!(formatter, "{comma}{first}-{last}")?,
                _ => write!(formatter, "{comma}{first}-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

serde_as_text!(TaskIndexes);
heddle_codec::stored_as_text!(TaskIndexes);
schema_as_text!(TaskIndexes, {
    "description": "Indexes and ranges of indexes, joined by commas. A range may end in `:STEP`.",
    "examples": ["5-8,20", "0-15:4"],
});
