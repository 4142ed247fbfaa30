//! Which of a schedule's ticks to run and which were missed. No clock and no store.

use std::collections::VecDeque;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::config::Cron;

/// How late a daemon that was there at the due time may be, as after a short outage of the store.
const GRACE: Duration = Duration::from_secs(60);
/// How late any daemon may be. One that starts just after a tick must not call it missed while another submits it.
const GRACE_AFTER_START: Duration = Duration::from_secs(5);
/// Only the latest misses become runs, so that a long outage does not flood the history.
const MOST_RECORDED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick {
    pub due: DateTime<Utc>,
    pub missed: bool,
    /// Missed ticks before this one that are counted but get no run.
    pub unrecorded: u64,
}

pub struct Timetable<'a> {
    pub cron: &'a Cron,
    pub catch_up: Duration,
    /// Since when this daemon has had the schedule.
    pub watched_since: DateTime<Utc>,
}

impl Timetable<'_> {
    /// The ticks after `handled` and up to `now`, oldest first. Only the last can run: one rebuild makes up for all.
    pub fn due(&self, handled: DateTime<Utc>, now: DateTime<Utc>) -> Vec<Tick> {
        let (mut ticks, mut unrecorded) = (VecDeque::new(), 0);
        for due in self.cron.times_after(handled).take_while(|due| *due <= now) {
            if ticks.len() == MOST_RECORDED {
                ticks.pop_front();
                unrecorded += 1;
            }
            ticks.push_back(Tick { due, missed: true, unrecorded: 0 });
        }
        if let Some(first) = ticks.front_mut() {
            first.unrecorded = unrecorded;
        }
        if let Some(last) = ticks.back_mut() {
            let grace = if self.watched_since <= last.due { GRACE } else { GRACE_AFTER_START };
            last.missed = (now - last.due).to_std().is_ok_and(|late| late > grace.max(self.catch_up));
        }
        ticks.into()
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;
    use chrono_tz::Europe::Berlin;

    use super::*;

    fn at(time: &str) -> DateTime<Utc> {
        format!("2026-{time}Z").parse().unwrap()
    }

    fn nightly() -> Cron {
        Cron::parse("30 2 * * *", Berlin).unwrap()
    }

    fn on_starting(cron: &Cron, catch_up: Duration, handled: &str, now: &str) -> Vec<Tick> {
        Timetable { cron, catch_up, watched_since: at(now) }.due(at(handled), at(now))
    }

    fn missed(ticks: &[Tick]) -> Vec<bool> {
        ticks.iter().map(|tick| tick.missed).collect()
    }

    /// What a daemon that looks every `step` from `from` to `to` runs. It must miss nothing.
    fn runs_while_up(cron: &Cron, from: &str, to: &str, step: Duration) -> Vec<DateTime<Utc>> {
        let timetable = Timetable { cron, catch_up: Duration::ZERO, watched_since: at(from) };
        let (mut handled, mut now, mut runs) = (at(from), at(from), Vec::new());
        while now < at(to) {
            now += step;
            for tick in timetable.due(handled, now) {
                assert!(!tick.missed, "{tick:?} at {now}");
                handled = tick.due;
                runs.push(tick.due);
            }
        }
        runs
    }

    #[test]
    fn the_night_that_has_no_half_past_two_has_one_run_at_three() {
        let runs = runs_while_up(&nightly(), "03-28T22:00:00", "03-29T06:00:00", Duration::from_secs(47));
        assert_eq!(runs, [at("03-29T01:00:00")]);
    }

    #[test]
    fn the_night_that_has_half_past_two_twice_has_one_run() {
        let runs = runs_while_up(&nightly(), "10-24T22:00:00", "10-25T06:00:00", Duration::from_secs(47));
        assert_eq!(runs, [at("10-25T00:30:00")]);
        assert_eq!(on_starting(&nightly(), Duration::from_hours(12), "10-25T00:30:00", "10-25T01:30:00"), []);
    }

    #[test]
    fn three_nights_down_are_three_misses() {
        let ticks = on_starting(&nightly(), Duration::ZERO, "06-01T00:30:00", "06-04T09:00:00");
        assert_eq!(missed(&ticks), [true, true, true]);
    }

    #[test]
    fn catching_up_runs_only_the_latest_tick_and_only_while_allowed() {
        let after = |hours| on_starting(&nightly(), Duration::from_hours(hours), "06-01T00:30:00", "06-04T09:00:00");
        assert_eq!(missed(&after(8)), [true, true, true]);
        assert_eq!(missed(&after(9)), [true, true, false]);
        assert_eq!(missed(&after(1000)), [true, true, false]);
    }

    #[test]
    fn a_daemon_that_was_there_may_be_later_than_one_that_just_started() {
        let cron = nightly();
        let is_missed = |watched_since, now| {
            let timetable = Timetable { cron: &cron, catch_up: Duration::ZERO, watched_since: at(watched_since) };
            timetable.due(at("06-01T00:30:00"), at(now))[0].missed
        };
        assert!(!is_missed("06-02T00:30:04", "06-02T00:30:04"));
        assert!(is_missed("06-02T00:30:20", "06-02T00:30:20"));
        assert!(!is_missed("06-01T12:00:00", "06-02T00:30:20"));
        assert!(is_missed("06-01T12:00:00", "06-02T00:31:01"));
    }

    #[test]
    fn a_clock_that_is_set_back_repeats_no_tick() {
        assert_eq!(on_starting(&nightly(), Duration::from_hours(48), "06-02T00:30:00", "06-01T00:30:00"), []);
    }

    #[test]
    fn through_any_outages_each_tick_counts_once_and_none_runs_early_or_too_late() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text = random.choice(["30 2 * * *", "0 2,14 * * *", "*/20 * * * *", "15 3 * * SUN"]).unwrap();
            let cron = Cron::parse(text, Berlin).unwrap();
            let catch_up = Duration::from_mins(random.choice([0, 0, 10, 600]).unwrap());
            let start = at(random.choice(["03-26T00:00:00", "10-22T00:00:00"]).unwrap());
            let (mut handled, mut now, mut watched_since, mut counted) = (start, start, start, 0);
            for _ in 0..12 {
                let near_next_tick =
                    cron.next_after(now).unwrap() + TimeDelta::milliseconds(random.i64(-2_000..90_000));
                let after_outage = now + TimeDelta::minutes(random.i64(0..3_000));
                now = if random.u8(..4) == 0 { after_outage } else { near_next_tick.max(now) };
                watched_since = if random.bool() { now } else { watched_since };
                let ticks = Timetable { cron: &cron, catch_up, watched_since }.due(handled, now);
                assert!(ticks.len() <= MOST_RECORDED && ticks.iter().rev().skip(1).all(|tick| tick.missed));
                for tick in ticks {
                    let late = (now - tick.due).to_std().unwrap();
                    assert!(tick.due > handled && (tick.missed || late <= GRACE.max(catch_up)), "seed {seed}");
                    assert!(!tick.missed || late > GRACE_AFTER_START, "seed {seed}");
                    (handled, counted) = (tick.due, counted + 1 + tick.unrecorded);
                }
            }
            assert_eq!(counted, cron.times_after(start).take_while(|due| *due <= now).count() as u64, "seed {seed}");
        }
    }
}
