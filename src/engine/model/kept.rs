//! Which of a server's builds keep their user data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Oldest first. A build that is reached again moves to the end, so a nightly rebuild pushes out no other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeptBuilds(Vec<KeptBuild>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KeptBuild {
    revision: String,
    /// Of its secrets, by field.
    digests: BTreeMap<String, String>,
}

impl KeptBuilds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, revision: String, newer: BTreeMap<String, String>, keep: usize) {
        let same = self.0.extract_if(.., |build| build.revision == revision);
        let digests = same.flat_map(|build| build.digests).chain(newer).collect();
        self.0.push(KeptBuild { revision, digests });
        self.0.drain(..self.0.len().saturating_sub(keep));
    }

    /// The secrets of the newest `keep` builds.
    pub fn digests(&self, keep: usize) -> BTreeSet<String> {
        self.0.iter().rev().take(keep).flat_map(|build| build.digests.values().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_newest_different_builds_are_kept(reached in prop::collection::vec("[a-e]", 0..20), keep in 0usize..5) {
            let mut kept = KeptBuilds::default();
            reached.iter().for_each(|build| kept.add(build.clone(), [("user_data".into(), build.clone())].into(), keep));
            let mut seen = BTreeSet::new();
            let newest = reached.iter().rev().filter(|build| seen.insert(*build)).take(keep).cloned().collect();
            prop_assert_eq!(kept.digests(usize::MAX), newest);
        }
    }
}
