//! Creates an entity's row from the bytes of its first write, without decoding them.
//!
//! Most entities are written once. Decoding such a write, merging it into an empty row and encoding
//! the row takes several times as long as copying it, and every replica does that work. Both ways
//! store the same bytes.

use std::collections::BTreeSet;

use heddle_api::UserName;
use heddle_api::limits::TOTALS_MAX;
use heddle_api::timeline::Relations;
use heddle_codec::{Decoder, Encoder, Malformed, NeedsFormat, Stored};
use heddle_statemachine::Time;
use smallvec::SmallVec;

use super::Applier;
use super::segments::SEGMENT_BYTES_MIN;
use crate::Error;
use crate::timeline::EntitySubject;
use crate::timeline::fields::{Configs, EntityFields, Events, Info, StoredMetric};
use crate::timeline::keys::Key;
use crate::timeline::rows::{ApplicationHead, RowParts};
use crate::timeline::segments::SegmentIndex;

/// Fields up to this size stay in the row, even with the header that a segment would add.
const COPIED_BYTES_MAX: usize = SEGMENT_BYTES_MIN - 64;

/// The [`EntityFields`] of one write, still in the bytes of its put. Only the fields that applying
/// a write must look at are decoded.
pub(super) struct EncodedFields<'a> {
    whole: Decoder<'a>,
    created_at: Option<Time>,
    before_metrics: &'a [u8],
    metrics: SmallVec<[(&'a str, StoredMetric); 4]>,
    after_metrics: &'a [u8],
}

/// A put's writes to one entity, in order. Usually there is one.
pub(super) type EncodedWrites<'a> = SmallVec<[EncodedFields<'a>; 1]>;

impl<'a> EncodedFields<'a> {
    pub fn read(decoder: &mut Decoder<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            whole: *decoder,
            created_at: Stored::read(decoder)?,
            before_metrics: decoder.read_raw::<(Info, Configs, Events)>()?,
            metrics: decoder
                .read_short_list(|it| Ok((it.read_text()?, StoredMetric::read(it)?)))?,
            after_metrics: decoder.read_raw::<(Relations, Relations)>()?,
        })
    }

    fn write(&self, encoder: &mut Encoder) -> Result<(), NeedsFormat> {
        self.created_at.write(encoder)?;
        encoder.write_raw(self.before_metrics);
        self.metrics.len().write(encoder)?;
        for (name, metric) in &self.metrics {
            encoder.write_text(name);
            metric.write(encoder)?;
        }
        encoder.write_raw(self.after_metrics);
        Ok(())
    }

    pub fn decode(mut self) -> EntityFields {
        EntityFields::read(&mut self.whole).expect("`read` accepted the bytes")
    }
}

impl Applier<'_> {
    /// Returns true if `fields`, for an entity that has no row, can neither be refused nor need
    /// segments, a domain's lists or the values of an expired row.
    pub(super) fn can_copy_to_row(
        &self,
        head: &ApplicationHead,
        subject: &EntitySubject,
        fields: &EncodedFields<'_>,
    ) -> bool {
        self.format() >= 2
            && !subject.is_domain()
            && head.stub_count == 0
            && head.totals.len() + fields.metrics.len() <= TOTALS_MAX
            && fields.before_metrics.len() + fields.after_metrics.len() <= COPIED_BYTES_MAX
    }

    pub(super) fn copy_to_new_row(
        &mut self,
        head: &mut ApplicationHead,
        subject: &EntitySubject,
        key: Key,
        fields: &mut EncodedFields<'_>,
        filed_under: Option<&UserName>,
    ) -> Result<(), Error> {
        let written_at = self.metadata.now;
        self.schedule_expiry(written_at, &key);
        head.row_count += 1;
        fields.created_at.get_or_insert(written_at);
        for (name, metric) in &mut fields.metrics {
            self.store_metric_change(head, subject, name, metric.prepare_for_row(None))?;
        }
        let row = RowParts {
            written_at,
            write_fields: &|encoder| fields.write(encoder),
            filed_under: &BTreeSet::from_iter(filed_under.cloned()),
            overflowed: false,
            segments: &SegmentIndex::default(),
        };
        self.store_counted_row(head, subject, key, row);
        Ok(())
    }
}
