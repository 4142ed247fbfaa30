//! Compares [`Cron`] with the plainest reading of crontab, on random expressions.

use std::collections::BTreeSet;

use chrono::{DateTime, Datelike, Days, NaiveDate, TimeDelta, Utc};
use fastrand::Rng;

use super::Cron;

const DAYS: usize = 400;
const MOST_TICKS: usize = 60;

/// Its text and its values are made together, so the reference needs no parser.
struct Field {
    text: String,
    values: BTreeSet<u32>,
}

impl Field {
    fn random(random: &mut Rng, low: u32, high: u32) -> Self {
        let (mut items, mut values) = (Vec::new(), BTreeSet::new());
        for _ in 0..random.usize(1..=2) {
            let from = random.u32(low..=high);
            let (to, step) = (random.u32(from..=high), random.usize(1..=high as usize + 9));
            let (text, range, step) = match random.u8(..6) {
                0 => ("*".to_owned(), low..=high, 1),
                1 => (format!("*/{step}"), low..=high, step),
                2 => (format!("{from}-{to}"), from..=to, 1),
                3 => (format!("{from}-{to}/{step}"), from..=to, step),
                _ => (from.to_string(), from..=from, 1),
            };
            items.push(text);
            values.extend(range.step_by(step));
        }
        Self { text: items.join(","), values }
    }
}

fn ticks([minute, hour, day, month, weekday]: &[Field; 5], start: NaiveDate) -> impl Iterator<Item = DateTime<Utc>> {
    let fires_on = |date: &NaiveDate| {
        let by_day = day.values.contains(&date.day());
        let by_weekday = weekday.values.iter().any(|value| value % 7 == date.weekday().num_days_from_sunday());
        let needs_both = day.text.starts_with('*') || weekday.text.starts_with('*');
        month.values.contains(&date.month()) && if needs_both { by_day && by_weekday } else { by_day || by_weekday }
    };
    start.iter_days().take(DAYS).filter(fires_on).flat_map(move |date| {
        let at = move |hour, minute| date.and_hms_opt(hour, minute, 0).unwrap().and_utc();
        hour.values.iter().flat_map(move |hour| minute.values.iter().map(move |minute| at(*hour, *minute)))
    })
}

#[test]
fn random_expressions_fire_as_in_vixie_cron() {
    let mut random = Rng::with_seed(11);
    for round in 0..1000 {
        let mut fields =
            [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)].map(|(low, high)| Field::random(&mut random, low, high));
        // Most fire once a day, so that the ticks which are compared reach over many days.
        if round % 4 != 0 {
            fields[..2].fill_with(|| Field { text: "3".to_owned(), values: [3].into() });
        }
        let text = fields.each_ref().map(|field| field.text.as_str()).join(" ");
        let start = NaiveDate::from_ymd_opt(2026, 1, 1).unwrap() + Days::new(random.u64(..3000));
        let midnight = start.and_hms_opt(0, 0, 0).unwrap().and_utc();
        let end = midnight + Days::new(DAYS as u64);

        let fired = match Cron::parse(&text, chrono_tz::UTC) {
            Ok(cron) => {
                let times = cron.times_after(midnight - TimeDelta::seconds(1));
                times.take_while(|time| *time < end).take(MOST_TICKS).collect()
            }
            Err(refusal) => {
                assert!(refusal.contains("never fires"), "{text}: {refusal}");
                Vec::new()
            }
        };

        assert_eq!(fired, Vec::from_iter(ticks(&fields, start).take(MOST_TICKS)), "{text} from {start}");
    }
}
