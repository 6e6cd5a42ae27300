//! Queues, lanes or asks, in the order in which they are to be served.

use std::collections::{BTreeSet, VecDeque};

use super::order::Rank;

/// Most lines are shorter than this, and never need their tree.
const FRONT_MAX: usize = 64;

pub type Place = (Rank, usize);

/// Each placement reads the first of several lines, and often sends it to the back. In a short list
/// that touches far less memory than in a tree.
#[derive(Default)]
pub struct Line {
    /// A copy, which saves fetching the list.
    first: Option<Place>,
    /// In order, and all before any of the `rest`.
    front: VecDeque<Place>,
    rest: BTreeSet<Place>,
}

impl Line {
    pub fn first(&self) -> Option<Place> {
        self.first
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.front.iter().chain(&self.rest).map(|&(_, id)| id)
    }

    /// Moves `id` from one rank to another. `None` is outside the line.
    pub fn shift(&mut self, id: usize, from: Option<Rank>, to: Option<Rank>) {
        from.into_iter().for_each(|rank| self.remove((rank, id)));
        to.into_iter().for_each(|rank| self.insert((rank, id)));
        if self.front.is_empty() {
            self.front.extend(self.rest.pop_first());
        }
        self.first = self.front.front().copied();
    }

    fn remove(&mut self, place: Place) {
        match self.front.iter().position(|&(_, id)| id == place.1) {
            Some(position) => _ = self.front.remove(position),
            None => _ = self.rest.remove(&place),
        }
    }

    fn insert(&mut self, place: Place) {
        if self.rest.first().is_some_and(|&next| next < place) {
            self.rest.insert(place);
            return;
        }
        let position = match self.front.back() {
            Some(&last) if place < last => self.front.partition_point(|&other| other < place),
            _ => self.front.len(),
        };
        self.front.insert(position, place);
        if self.front.len() > FRONT_MAX {
            self.rest.extend(self.front.pop_back());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 32,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_keeps_the_order_that_sorting_gives(
            moves in prop::collection::vec((0..4 * FRONT_MAX, prop::option::of(0..50u64)), 2000),
        ) {
            let (mut line, mut ranks) = (Line::default(), vec![None; 4 * FRONT_MAX]);
            let leaving = (0..ranks.len()).map(|id| (id, None));
            for (id, age) in moves.into_iter().chain(leaving) {
                let rank = age.map(Rank::of_age);
                line.shift(id, std::mem::replace(&mut ranks[id], rank), rank);
                let places = ranks.iter().zip(0..).filter_map(|(rank, id)| Some(((*rank)?, id)));
                let sorted = BTreeSet::from_iter(places);
                prop_assert_eq!(line.first(), sorted.first().copied());
                prop_assert!(line.iter().eq(sorted.iter().map(|&(_, id)| id)));
            }
        }
    }
}
