//! What a soak counts.

use std::collections::BTreeMap;
use std::fmt;

use strum::IntoEnumIterator;

/// How many cases of each kind are printed.
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
pub enum Breach {
    #[strum(to_string = "second wipes")]
    SecondWipe,
    #[strum(to_string = "false successes")]
    FalseSuccess,
    #[strum(to_string = "wipes by runs that report no change")]
    UnreportedWipe,
    #[strum(to_string = "lost runs")]
    LostRun,
    #[strum(to_string = "limits exceeded")]
    LimitExceeded,
    #[strum(to_string = "wipes without approval")]
    Unapproved,
    #[strum(to_string = "hooks skipped or overlapping")]
    HookOrder,
    #[strum(to_string = "lost notifications")]
    LostNotification,
}

pub type Tally = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Figures {
    /// By cloud.
    pub runs: Tally,
    pub faults: Tally,
    pub outcomes: Tally,
    /// By cloud.
    pub needed_a_person: Tally,
    pub wipes: usize,
    /// The messages of runs that did not succeed although no job of the cloud failed.
    pub other_failures: Vec<String>,
    pub breaches: Vec<(Breach, String)>,
}

pub fn count(tally: &mut Tally, name: impl ToString) {
    *tally.entry(name.to_string()).or_default() += 1;
}

impl Figures {
    pub fn add(&mut self, round: &str, other: Self) {
        let merge = |sum: &mut Tally, part: Tally| {
            part.into_iter().for_each(|(name, count)| *sum.entry(name).or_default() += count);
        };
        merge(&mut self.runs, other.runs);
        merge(&mut self.faults, other.faults);
        merge(&mut self.outcomes, other.outcomes);
        merge(&mut self.needed_a_person, other.needed_a_person);
        self.other_failures.extend(other.other_failures);
        self.wipes += other.wipes;
        self.breaches.extend(other.breaches.into_iter().map(|(breach, case)| (breach, format!("{round}: {case}"))));
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tallies = [
            ("runs", &self.runs),
            ("faults", &self.faults),
            ("outcomes", &self.outcomes),
            ("runs that needed a person", &self.needed_a_person),
        ];
        for (title, tally) in tallies {
            writeln!(f, "{title}: {}", tally.values().sum::<usize>())?;
            tally.iter().try_for_each(|(name, count)| writeln!(f, "  {name}: {count}"))?;
        }
        self.other_failures
            .iter()
            .take(EXAMPLES)
            .try_for_each(|message| writeln!(f, "an end that no failed job explains: {message}"))?;
        writeln!(f, "wipes: {}", self.wipes)?;
        for kind in Breach::iter() {
            let cases: Vec<_> = self.breaches.iter().filter(|(breach, _)| *breach == kind).collect();
            writeln!(f, "{kind}: {}", cases.len())?;
            cases.iter().take(EXAMPLES).try_for_each(|(_, case)| writeln!(f, "  {case}"))?;
        }
        Ok(())
    }
}
