//! A cron pattern in words. They come from the values that it matches and not from its text, so `*/100,1-7` reads as
//! what it does.

use croner::{CronComponent, CronPattern};

// The marks that `croner` puts on a value. Its methods take them, but it does not export their names.
const LAST: u8 = 1 << 6;
const NEAREST_WORKDAY: u8 = 1 << 7;
const OCCURRENCES: [(u8, &str); 6] =
    [(1 << 1, "first"), (1 << 2, "second"), (1 << 3, "third"), (1 << 4, "fourth"), (1 << 5, "fifth"), (LAST, "last")];

const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
const MOST_CLOCK_TIMES: usize = 6;

pub fn describe(pattern: &CronPattern) -> String {
    let months = match pattern.months.values() {
        all if all.len() == 12 => String::new(),
        some => format!(", in {}", list(spans(&some, month), "and")),
    };
    format!("{} {}{months}", times(pattern), dates(pattern))
}

/// Whether a date may match by only one of its day and its weekday.
pub fn takes_either_day(pattern: &CronPattern) -> bool {
    let needs_both = pattern.matches_dom_and_dow() || pattern.is_dom_wildcard() || pattern.is_dow_wildcard();
    !needs_both && (days(&pattern.days).is_some() || weekdays(&pattern.days_of_week, "and").is_some())
}

fn times(pattern: &CronPattern) -> String {
    let (hours, minutes) = (pattern.hours.values(), pattern.minutes.values());
    if hours.len() * minutes.len() <= MOST_CLOCK_TIMES {
        let times = hours.iter().flat_map(|hour| minutes.iter().map(move |minute| format!("{hour:02}:{minute:02}")));
        return format!("at {}", list(times.collect(), "and"));
    }
    let numbers = |unit, values: &[u16], all| match values.len() == all {
        true => format!("every {unit}"),
        false => numbered(unit, values),
    };
    format!("at {} of {}", numbers("minute", &minutes, 60), numbers("hour", &hours, 24))
}

fn dates(pattern: &CronPattern) -> String {
    let either = takes_either_day(pattern);
    let weekdays = |joint| weekdays(&pattern.days_of_week, joint);
    match (days(&pattern.days), weekdays("and")) {
        (Some(days), Some(weekdays)) if either => format!("on {days}, and also on {weekdays}"),
        (Some(days), Some(_)) => match one_occurrence(pattern) {
            Some(occurrence) => format!("on {occurrence}"),
            None => format!("on {days}, but only if that is {}", weekdays("or").unwrap_or_default()),
        },
        (Some(only), None) | (None, Some(only)) if !either => format!("on {only}"),
        _ => "every day".to_owned(),
    }
}

/// Days 1 to 7 hold the first of each weekday, 8 to 14 the second, and so on.
fn one_occurrence(pattern: &CronPattern) -> Option<String> {
    let (days, weekdays) = (&pattern.days, &pattern.days_of_week);
    let [day] = weekdays.values()[..] else { return None };
    let (_, (_, nth)) =
        (0..4).zip(OCCURRENCES).find(|(week, _)| days.values().into_iter().eq(week * 7 + 1..=week * 7 + 7))?;
    (!days.has_modifiers() && !weekdays.has_modifiers()).then(|| occurrence(nth, day))
}

/// None for all of them.
fn days(field: &CronComponent) -> Option<String> {
    let plain = Some(field.values()).filter(|days| days.len() < 31)?;
    let mut parts = Vec::from_iter((!plain.is_empty()).then(|| numbered("day", &plain)));
    parts.extend(field.get_set_values(NEAREST_WORKDAY).iter().map(|day| format!("the workday nearest to day {day}")));
    parts.extend(field.is_feature_enabled(NEAREST_WORKDAY).then(|| "the last workday".to_owned()));
    parts.extend(field.is_feature_enabled(LAST).then(|| "the last day".to_owned()));
    Some(format!("{} of the month", list(parts, "and")))
}

/// None for all of them.
fn weekdays(field: &CronComponent, joint: &str) -> Option<String> {
    let plain = Some(field.values()).filter(|days| days.iter().filter(|day| **day < 7).count() < 7)?;
    let mut parts = spans(&plain, weekday);
    for (mark, nth) in OCCURRENCES {
        parts.extend(field.get_set_values(mark).into_iter().map(|day| occurrence(nth, day)));
    }
    Some(list(parts, joint))
}

fn occurrence(nth: &str, day: u16) -> String {
    format!("the {nth} {} of the month", weekday(day))
}

fn weekday(number: u16) -> String {
    WEEKDAYS[usize::from(number % 7)].to_owned()
}

fn month(number: u16) -> String {
    let month = u8::try_from(number).ok().and_then(|number| chrono::Month::try_from(number).ok());
    month.map_or_else(|| number.to_string(), |month| month.name().to_owned())
}

fn numbered(unit: &str, values: &[u16]) -> String {
    let plural = if values.len() == 1 { "" } else { "s" };
    format!("{unit}{plural} {}", list(spans(values, |value| value.to_string()), "and"))
}

/// Three or more in a row become "first to last".
fn spans(values: &[u16], name: impl Fn(u16) -> String) -> Vec<String> {
    let words = |row: &[u16]| match row {
        [first, _, .., last] => vec![format!("{} to {}", name(*first), name(*last))],
        few => few.iter().map(|value| name(*value)).collect(),
    };
    values.chunk_by(|one, next| one + 1 == *next).flat_map(words).collect()
}

fn list(parts: Vec<String>, joint: &str) -> String {
    match parts.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} {joint} {last}", rest.join(", ")),
        _ => parts.concat(),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Cron;

    #[test]
    fn the_words_say_what_an_expression_does() {
        for (text, words) in [
            ("30 2 * * *", "at 02:30 every day"),
            ("@weekly", "at 00:00 on Sunday"),
            ("0 2,14 * * 1-5", "at 02:00 and 14:00 on Monday to Friday"),
            ("* * * * *", "at every minute of every hour every day"),
            ("*/25 1-4 1 */6 *", "at minutes 0, 25 and 50 of hours 1 to 4 on day 1 of the month, in January and July"),
            ("0 3 */100,1-7 * SUN", "at 03:00 on the first Sunday of the month"),
            ("0 3 8-14 * */7", "at 03:00 on the second Sunday of the month"),
            ("0 3 22-28 * +7", "at 03:00 on the fourth Sunday of the month"),
            ("0 3 */100,8-14 * SUN", "at 03:00 on days 1 and 8 to 14 of the month, but only if that is Sunday"),
            ("0 3 */15 * 1,5", "at 03:00 on days 1, 16 and 31 of the month, but only if that is Monday or Friday"),
            ("0 3 1-7 * SUN", "at 03:00 on days 1 to 7 of the month, and also on Sunday"),
            ("0 3 1-31 * SUN", "at 03:00 every day"),
            ("0 3 13 * 1-7", "at 03:00 every day"),
            ("0 3 */1 * SUN", "at 03:00 on Sunday"),
            ("0 3 * * SUN#2,5L", "at 03:00 on the second Sunday of the month and the last Friday of the month"),
            (
                "0 3 15W,LW,L * *",
                "at 03:00 on the workday nearest to day 15, the last workday and the last day of the month",
            ),
            ("0 3 1-7,L * +SUN", "at 03:00 on days 1 to 7 and the last day of the month, but only if that is Sunday"),
        ] {
            assert_eq!(Cron::parse(text, chrono_tz::UTC).unwrap().in_words(), format!("{words} (UTC)"), "{text}");
        }
    }
}
