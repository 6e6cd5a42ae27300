//! The times of a cron expression in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use heddle_api::limits::CRON_BYTES_MAX;
use heddle_api::{Invalid, quoted, within};
use heddle_statemachine::{LocalTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub(super) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(cron: &str, timezone: &str) -> Result<Self, Invalid> {
        within("the length of cron", cron.len(), 1..=CRON_BYTES_MAX)?;
        // As in Vixie cron, `5/15` is a step, and a list of hours follows the clock on the wall.
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(cron).map_err(|why| {
            Invalid(format!("{} is not a cron expression like \"30 2 * * *\": {why}", quoted(cron)))
        })?;
        let zone =
            TimeZone::get(timezone).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
                Invalid(format!(
                    "{} is not a time zone like Europe/Berlin or UTC",
                    quoted(timezone)
                ))
            })?;
        Ok(Self { cron, zone })
    }

    pub fn daily_in_utc() -> Self {
        Self::new("@daily", "UTC").expect("both are valid")
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        as_time(self.cron.find_next_occurrence(&self.zoned(time), false).ok()?)
    }

    pub fn require_next_after(&self, time: Time) -> Result<Time, Invalid> {
        self.next_after(time).ok_or_else(|| {
            Invalid(format!("the cron expression {} never fires", quoted(self.cron.as_str())))
        })
    }

    pub fn latest_until(&self, time: Time) -> Option<Time> {
        as_time(self.cron.find_previous_occurrence(&self.zoned(time), true).ok()?)
    }

    pub fn local_time(&self, at: Time) -> LocalTime {
        LocalTime { at, text: self.zoned(at).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string() }
    }

    fn zoned(&self, time: Time) -> ZonedDateTime {
        Timestamp::from_second((time / 1000) as i64)
            .unwrap_or(Timestamp::MAX)
            .to_zoned_datetime(self.zone.clone())
    }
}

fn as_time(zoned: ZonedDateTime) -> Option<Time> {
    zoned.timestamp().as_millisecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of 2027 in UTC.
    const NEW_YEAR: Time = 1_798_761_600_000;

    fn times(calendar: &Calendar, after: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(calendar.next_after(after), |&time| calendar.next_after(time))
    }

    #[test]
    fn daylight_saving_neither_skips_nor_doubles_a_daily_time() {
        let zones = [
            "Europe/Berlin",
            "America/New_York",
            "Australia/Lord_Howe",
            "America/Santiago",
            "America/Havana",
        ];
        for (zone, hour, minute) in zones.iter().flat_map(|zone| {
            [(0, 0), (0, 30), (1, 30), (2, 0), (2, 15), (3, 0), (23, 30)].map(|(h, m)| (zone, h, m))
        }) {
            let calendar = Calendar::new(&format!("{minute} {hour} * * *"), zone).unwrap();
            let year = Vec::from_iter(times(&calendar, NEW_YEAR).take(366));
            for pair in year.windows(2) {
                let [day, next] = [pair[0], pair[1]].map(|time| calendar.zoned(time).date());
                assert_eq!(day.tomorrow().unwrap(), next, "{minute} {hour} in {zone}");
                for before in [1, 1_700_000, 3_500_000] {
                    assert_eq!(
                        calendar.latest_until(pair[1] - before),
                        Some(pair[0]),
                        "{day} in {zone}"
                    );
                    assert_eq!(
                        calendar.latest_until(pair[0] + before),
                        Some(pair[0]),
                        "{day} in {zone}"
                    );
                    assert_eq!(
                        calendar.next_after(pair[0] + before),
                        Some(pair[1]),
                        "{day} in {zone}"
                    );
                }
            }
        }
    }

    #[test]
    fn an_hourly_time_follows_real_hours_and_a_list_of_hours_follows_the_wall_clock() {
        let (hourly, twice) = (
            Calendar::new("@hourly", "europe/berlin").unwrap(),
            Calendar::new("30 2,14 * * *", "Europe/Berlin").unwrap(),
        );
        assert_eq!(times(&hourly, NEW_YEAR).nth(365 * 24 - 1), Some(NEW_YEAR + 365 * 86_400_000));
        let last = times(&twice, NEW_YEAR).nth(2 * 365 - 1).unwrap();
        assert_eq!(twice.local_time(last).text, "2027-12-31T14:30:00+01:00");
    }

    #[test]
    fn any_expression_is_refused_or_moves_forward() {
        let words = [
            "*", "0", "7", "31", "60", "*/0", "*/7", "5/15", "3-1", "1-5", "L", "5L", "15W", "2#5",
            "MON", "feb", "?", ",", "é", "@daily",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..5000 {
            let fields = (0..random.usize(4..8))
                .map(|_| if random.bool() { "*" } else { words[random.usize(..words.len())] });
            let Ok(calendar) = Calendar::new(&Vec::from_iter(fields).join(" "), "Europe/Berlin")
            else {
                continue;
            };
            let now = NEW_YEAR + random.u64(..1 << 35);
            let Some(next) = calendar.next_after(now) else { continue };
            assert!(next > now && calendar.latest_until(next) == Some(next), "{}", calendar.cron);
            accepted += 1;
        }
        assert!(accepted > 100, "{accepted}");
    }
}
