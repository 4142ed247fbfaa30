//! Whether a server already is what a request asks for: no phantom change, and no lost one.

use crate::cloud::Comparison;
use crate::model::Build;
use crate::ports::Known;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Unchanged,
    Changed(String),
}

/// The cloud is asked only when its answer can matter: for `if_changed`, or before fields are carried forward.
pub(super) fn needs_comparison(known: &Known, wanted: &Build, if_changed: bool) -> bool {
    match known {
        Known::Unsettled => false,
        Known::Never => if_changed,
        Known::Reached { build, .. } => if_changed || build.names().any(|name| wanted.get(name).is_none()),
    }
}

/// What still holds of the recorded build.
pub(super) fn carried_forward(known: &Known, comparison: &Comparison) -> Build {
    match known {
        Known::Reached { build, .. } if !comparison.wiped_since_mark => {
            build.clone().without(|name| comparison.reported.get(name) == Some(&false))
        }
        _ => Build::default(),
    }
}

/// The fields of which something shows another value. [`judge`] also counts those of which nothing is known.
pub(super) fn seen_differences(known: &Known, wanted: &Build, comparison: &Comparison) -> Vec<String> {
    let recorded = carried_forward(known, comparison);
    let differs =
        |name: &&str| *known == Known::Unsettled || is_same(name, &recorded, wanted, comparison) == Some(false);
    let mut names: Vec<_> = wanted.names().filter(differs).map(str::to_owned).collect();
    // A cloud that shows other user data does not say whether the values are what differs.
    if names.iter().any(|name| name == Build::USER_DATA) {
        names.retain(|name| name != Build::PLACEHOLDER_VALUES);
    }
    names
}

/// The fields of which the cloud shows another value. A mere suggestion does not count against the record.
pub(super) fn contradicted(known: &Known, wanted: &Build, comparison: &Comparison) -> Vec<String> {
    let recorded = carried_forward(known, comparison);
    let is_contradicted = |name: &&str| match comparison.reported.get(*name) {
        Some(same) => !same,
        None => comparison.suggested.get(*name) == Some(&false) && recorded.get(name) != wanted.get(name),
    };
    let names = wanted.names().filter(|name| *name != Build::PLACEHOLDER_VALUES);
    names.filter(is_contradicted).map(str::to_owned).collect()
}

/// None if nothing shows it either way.
fn is_same(name: &str, recorded: &Build, wanted: &Build, comparison: &Comparison) -> Option<bool> {
    match (recorded.get(name), comparison.reported.get(name)) {
        (_, Some(false)) => Some(false),
        (Some(digest), _) => Some(Some(digest) == wanted.get(name)),
        (None, Some(true)) => Some(true),
        (None, None) => comparison.suggested.get(name).copied(),
    }
}

pub(super) fn judge(known: &Known, wanted: &Build, comparison: &Comparison) -> Verdict {
    let recorded = match known {
        Known::Unsettled => return Verdict::Changed("an earlier change of this server did not succeed".into()),
        Known::Reached { .. } if comparison.wiped_since_mark => {
            return Verdict::Changed("someone else has wiped this server since its revision was recorded".into());
        }
        Known::Reached { build, .. } => build,
        Known::Never => &Build::default(),
    };
    let differs = |name: &&str| is_same(name, recorded, wanted, comparison) != Some(true);
    match wanted.names().filter(differs).collect::<Vec<_>>().as_slice() {
        [] => Verdict::Unchanged,
        names => Verdict::Changed(format!("nothing shows that the server already has this {}", names.join(" and "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(user_data: &str) -> Build {
        Build::default().field("user_data", Some(user_data))
    }

    fn reached(user_data: &str) -> Known {
        Known::Reached { build: build(user_data).field("image", Some("debian-12")), mark: None }
    }

    fn saying(change: impl FnOnce(&mut Comparison)) -> Comparison {
        let mut comparison = Comparison::default();
        change(&mut comparison);
        comparison
    }

    #[test]
    fn a_server_is_unchanged_only_on_evidence() {
        let cases = [
            (reached("a"), Comparison::default(), true),
            (reached("b"), Comparison::default(), false),
            (reached("b"), saying(|c| c.suggest("user_data", true)), false),
            (reached("a"), saying(|c| c.suggest("user_data", false)), true),
            (reached("a"), saying(|c| c.report("user_data", false)), false),
            (reached("a"), saying(|c| c.wiped_since_mark = true), false),
            (Known::Never, Comparison::default(), false),
            (Known::Never, saying(|c| c.report("user_data", true)), true),
            (Known::Never, saying(|c| c.suggest("user_data", true)), true),
            (Known::Unsettled, saying(|c| c.report("user_data", true)), false),
        ];
        for (known, comparison, unchanged) in cases {
            assert_eq!(
                judge(&known, &build("a"), &comparison) == Verdict::Unchanged,
                unchanged,
                "{known:?} {comparison:?}"
            );
        }
    }

    #[test]
    fn a_renamed_image_contradicts_no_record() {
        let renamed = saying(|c| c.suggest("image", false));
        let contradicts =
            |known, image| !contradicted(&known, &build("a").field("image", Some(image)), &renamed).is_empty();
        assert!(!contradicts(reached("a"), "debian-12"));
        assert!(contradicts(reached("a"), "debian-13") && contradicts(Known::Never, "debian-12"));
    }

    #[test]
    fn nothing_is_carried_over_someone_elses_wipe() {
        assert!(needs_comparison(&reached("a"), &build("a"), false));
        assert_eq!(carried_forward(&reached("a"), &saying(|c| c.wiped_since_mark = true)), Build::default());
        assert!(carried_forward(&reached("a"), &Comparison::default()).covers(&build("a")));
    }
}
