//! Crontab times in a time zone. This is the only module that uses `croner`, which reads weekdays as crontab does and
//! fires once on both daylight-saving nights; the crate named `cron` does neither.

#[cfg(test)]
mod reference;
mod words;

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use chrono_tz::Tz;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};

/// How many windows that run into each other [`Window::next_close`] follows. Some never close.
const MAX_JOINED_WINDOWS: usize = 400;

#[derive(Clone)]
pub struct Cron {
    text: String,
    pattern: Box<croner::Cron>,
    timezone: Tz,
}

impl Cron {
    pub fn parse(text: &str, timezone: Tz) -> Result<Self, String> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.dom_and_dow(has_starred_day_field(text));
        let pattern = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(text).map_err(|error| {
            format!(
                r#"expected five crontab fields (minute, hour, day, month, weekday), such as "30 2 * * *": {error}"#
            )
        })?;
        let cron = Self { text: text.to_owned(), pattern: Box::new(pattern), timezone };
        // The calendar repeats, so any start will do.
        cron.next_after(DateTime::UNIX_EPOCH).map(|_| cron).ok_or_else(|| "never fires: no such date exists".to_owned())
    }

    /// The first time strictly after `time`. One that the clocks skip fires as they land; one that they repeat fires
    /// the first time only, unless the minute or the hour is a wildcard.
    pub fn next_after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let local = time.trunc_subsecs(0).with_timezone(&self.timezone);
        self.pattern.find_next_occurrence(&local, false).ok().map(|next| next.to_utc())
    }

    pub fn times_after(&self, time: DateTime<Utc>) -> impl Iterator<Item = DateTime<Utc>> {
        std::iter::successors(self.next_after(time), |time| self.next_after(*time))
    }

    /// Such as "at 03:00 on the first Sunday of the month (UTC)".
    pub fn in_words(&self) -> String {
        format!("{} ({})", words::describe(&self.pattern.pattern), self.timezone)
    }

    /// Where the day and the weekday widen each other, the expression that needs both.
    pub fn narrowed(&self) -> Option<String> {
        let (rest, weekday) = self.text.trim().rsplit_once(char::is_whitespace)?;
        let narrowed = words::takes_either_day(&self.pattern.pattern).then(|| format!("{rest} +{weekday}"));
        // Where no date has both, nobody can have meant that.
        narrowed.filter(|text| Self::parse(text, self.timezone).is_ok())
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn timezone(&self) -> Tz {
        self.timezone
    }
}

/// Vixie cron needs both day fields to match when either begins with a star, even that of `*/2`. Left alone, `croner`
/// counts only a bare star. It takes `?` for one.
fn has_starred_day_field(text: &str) -> bool {
    let fields = Vec::from_iter(text.split_whitespace());
    matches!(fields[..], [_, _, day, _, weekday] if [day, weekday].iter().any(|field| field.starts_with(['*', '?'])))
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.text, self.timezone)
    }
}

/// When a pool's wipes may start: from each time of a [`Cron`], for a fixed length of real time.
#[derive(Clone, Debug)]
pub struct Window {
    opens: Cron,
    duration: Duration,
}

impl Window {
    pub(super) fn new(opens: Cron, duration: Duration) -> Self {
        Self { opens, duration }
    }

    pub fn opens(&self) -> &Cron {
        &self.opens
    }

    pub fn is_open(&self, now: DateTime<Utc>) -> bool {
        self.opens.next_after(now - self.duration).is_some_and(|opening| opening <= now)
    }

    pub fn next_opening(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.opens.next_after(now)
    }

    /// The end of the current window, or else of the next. Windows that touch count as one.
    pub fn next_close(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let following =
            |opening: &DateTime<Utc>| self.opens.next_after(*opening).filter(|next| *next <= *opening + self.duration);
        let openings = std::iter::successors(self.opens.next_after(now - self.duration), following);
        openings.take(MAX_JOINED_WINDOWS).last().map(|opening| opening + self.duration)
    }
}

#[cfg(test)]
mod tests {
    use chrono_tz::{America, Australia, Europe};

    use super::*;

    fn at(time: &str) -> DateTime<Utc> {
        format!("2026-{time}:00Z").parse().unwrap()
    }

    fn berlin(text: &str) -> Cron {
        Cron::parse(text, Europe::Berlin).unwrap()
    }

    fn assert_fires(text: &str, from: &str, expected: &[&str]) {
        let fired: Vec<_> = berlin(text).times_after(at(from)).take(expected.len()).collect();
        assert_eq!(fired, expected.iter().map(|time| at(time)).collect::<Vec<_>>(), "{text}");
    }

    #[test]
    fn a_time_that_the_clocks_skip_fires_once_as_they_land() {
        assert_fires("30 2 * * *", "03-28T00:00", &["03-28T01:30", "03-29T01:00", "03-30T00:30"]);
        assert_fires("0,30 2,3 * * *", "03-29T00:00", &["03-29T01:00", "03-29T01:30", "03-30T00:00"]);
    }

    #[test]
    fn a_time_that_the_clocks_repeat_fires_once() {
        assert_fires("30 2 * * *", "10-24T12:00", &["10-25T00:30", "10-26T01:30"]);
        assert_fires("30 2 * * *", "10-25T01:10", &["10-26T01:30"]);
        assert_fires("0 2,14 * * *", "10-24T20:00", &["10-25T00:00", "10-25T13:00"]);
        assert_fires("0 * * * *", "10-24T23:30", &["10-25T00:00", "10-25T01:00", "10-25T02:00"]);
    }

    #[test]
    fn a_nightly_time_fires_once_a_day_whenever_it_is_asked() {
        let mut random = fastrand::Rng::with_seed(5);
        for zone in [Europe::Berlin, America::New_York, America::Santiago, Australia::Lord_Howe] {
            for hour in 0..4 {
                let cron = Cron::parse(&format!("{} {hour} * * *", random.u8(..60)), zone).unwrap();
                let year: Vec<_> = cron.times_after(at("01-01T00:00")).take(365).collect();
                for pair in year.windows(2) {
                    let days = pair[1].with_timezone(&zone).date_naive() - pair[0].with_timezone(&zone).date_naive();
                    assert_eq!(days.num_days(), 1, "{cron:?} after {}", pair[0]);
                    let soon = pair[0] + Duration::from_millis(random.u64(..7_200_000));
                    for asked in [soon, pair[1] - Duration::from_millis(1)] {
                        assert_eq!(cron.next_after(asked), Some(pair[1]), "{cron:?} asked at {asked}");
                    }
                }
            }
        }
    }

    #[test]
    fn weekdays_read_as_in_crontab() {
        assert_fires("0 1 * * 0", "01-01T00:00", &["01-04T00:00"]);
        assert_fires("0 1 * * 7", "01-01T00:00", &["01-04T00:00"]);
        assert_fires("0 1 13 * FRI", "01-08T00:00", &["01-09T00:00", "01-13T00:00"]);
    }

    #[test]
    fn a_star_before_either_day_field_makes_both_count() {
        assert_fires("0 1 */100,1-7 * SUN", "01-01T00:00", &["01-04T00:00", "02-01T00:00", "03-01T00:00"]);
        assert_fires("0 1 8-14 * */7", "01-01T00:00", &["01-11T00:00", "02-08T00:00"]);
        assert!(Cron::parse("0 0 30 2 */2", Tz::UTC).unwrap_err().contains("never fires"));
    }

    #[test]
    fn day_fields_that_widen_each_other_can_be_narrowed() {
        let narrowed = berlin("0 1 8-14 * SUN ").narrowed().unwrap();
        assert_eq!(narrowed, "0 1 8-14 * +SUN");
        assert_fires(&narrowed, "01-01T00:00", &["01-11T00:00", "02-08T00:00"]);
        assert!(berlin("0 1 1-31 * SUN").narrowed().is_some());
        for text in
            [&narrowed, "0 1 */100,1-7 * SUN", "0 1 1 * *", "0 1 ? * SUN", "0 1 1-31 * 0-6", "0 1 1 * SUN#2", "@weekly"]
        {
            assert_eq!(berlin(text).narrowed(), None, "{text}");
        }
    }

    #[test]
    fn a_window_on_the_first_sunday_is_closed_on_other_days() {
        let window = Window::new(berlin("0 1 */100,1-7 * SUN"), Duration::from_hours(3));
        let open = ["01-03T01:00", "01-04T01:00", "01-11T01:00"].map(|time| window.is_open(at(time)));
        assert_eq!(open, [false, true, false]);
    }

    #[test]
    fn other_field_counts_and_impossible_dates_are_refused() {
        assert!(Cron::parse("0 0 30 2 *", Tz::UTC).unwrap_err().contains("never fires"));
        for text in ["0 30 2 * * *", "30 2 * *", "61 2 * * *", "nightly", "@reboot"] {
            assert!(Cron::parse(text, Tz::UTC).unwrap_err().contains("five crontab fields"), "{text}");
        }
    }

    #[test]
    fn a_window_includes_its_opening_and_not_its_close() {
        let window = Window::new(berlin("0 23 * * *"), Duration::from_hours(3));
        let open = ["01-01T21:59", "01-01T22:00", "01-02T00:59", "01-02T01:00"].map(|time| window.is_open(at(time)));
        assert_eq!(open, [false, true, true, false]);
        assert_eq!(window.next_opening(at("01-01T12:00")), Some(at("01-01T22:00")));
        assert_eq!(window.next_close(at("01-01T12:00")), Some(at("01-02T01:00")));
        assert_eq!(window.next_close(at("01-02T00:59")), Some(at("01-02T01:00")));
        assert_eq!(window.next_close(at("01-02T01:00")), Some(at("01-03T01:00")));
    }

    #[test]
    fn windows_that_touch_count_as_one() {
        let window = Window::new(berlin("0 2,3,4 * * *"), Duration::from_hours(1));
        assert_eq!(window.next_close(at("01-01T01:30")), Some(at("01-01T04:00")));
        let always = Window::new(berlin("* * * * *"), Duration::from_mins(2));
        assert!(always.next_close(at("01-01T00:00")).unwrap() > at("01-01T06:00"));
    }
}
