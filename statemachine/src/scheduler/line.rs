//! Queues, lanes or asks, in the order in which they are to be served.

use std::collections::BTreeSet;

use super::order::Rank;

pub type Place = (Rank, usize);

/// Each placement walks down through the first of several lines. That one is kept apart from the
/// rest, where reading it takes no trip to memory.
#[derive(Default)]
pub struct Line {
    first: Option<Place>,
    rest: BTreeSet<Place>,
}

impl Line {
    pub fn first(&self) -> Option<Place> {
        self.first
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.first.iter().chain(&self.rest).map(|&(_, id)| id)
    }

    /// Moves `id` from one rank to another. `None` is outside the line.
    pub fn shift(&mut self, id: usize, from: Option<Rank>, to: Option<Rank>) {
        let [from, mut to] = [from, to].map(|rank| rank.map(|rank| (rank, id)));
        if from.is_some() && from == self.first {
            let stays_first = |to: &mut Place| self.rest.first().is_none_or(|second| *to < *second);
            self.first = to.take_if(stays_first).or_else(|| self.rest.pop_first());
        } else if let Some(from) = from {
            self.rest.remove(&from);
        }
        if let Some(place) = to.filter(|&place| self.first.is_none_or(|first| place < first)) {
            to = self.first.replace(place);
        }
        self.rest.extend(to);
    }
}
