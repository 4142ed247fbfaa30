//! What a server runs, in the words of a request. A [`Build`](super::Build) says the same in digests, which is enough
//! to compare, but not to show a change or to undo it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::user_data::Format;

/// The input fields that say what a server runs. Those in one row decide the same thing, so they replace each other.
const ROWS: [&[&str]; 8] =
    [IMAGE, &["hostname"], &["ssh_keys"], &["raid", "disk_layout"], &["config_drive"], &[ISO], &[IPXE_URL], USER_DATA];
const IMAGE: &[&str] = &["image", "operating_system"];
const USER_DATA: &[&str] = &["user_data", "user_data_id", "user_data_format"];
const ISO: &str = "iso";
const IPXE_URL: &str = "ipxe_url";

/// A field that is absent is not known. It holds no secret, and users store it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// As a run shows them, so with a stand-in for each secret.
    fields: Map<String, Value>,
    /// By field: the digest under which its real value may be kept.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    secrets: BTreeMap<String, String>,
    /// Present once the cloud has pinned the image. Its field then has the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<PinnedImage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct PinnedImage {
    name: String,
    /// The cloud may show another image for a server that runs this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unreported: bool,
}

/// One field before and after a run, for people. None is not known.
pub struct FieldPair {
    pub name: &'static str,
    pub before: Option<String>,
    pub after: Option<String>,
    pub differs: bool,
}

/// The fields of a request that brings a [`Setup`] back.
pub struct WayBack {
    pub fields: Map<String, Value>,
    /// By field: the digest of the real value, which must take the place of its stand-in.
    pub secrets: BTreeMap<String, String>,
}

impl Setup {
    pub(crate) fn has_field(name: &str) -> bool {
        ROWS.iter().any(|row| row.contains(&name))
    }

    /// `shown` is an input with stand-ins for the fields in `secrets`.
    pub(crate) fn of_input(mut shown: Map<String, Value>, mut secrets: BTreeMap<String, String>) -> Self {
        let has_user_data = shown.contains_key("user_data") || shown.contains_key("user_data_id");
        shown.retain(|name, _| Self::has_field(name) && (has_user_data || !USER_DATA.contains(&name.as_str())));
        secrets.retain(|name, _| shown.contains_key(name));
        if let Some(keys) = shown.get_mut("ssh_keys").and_then(Value::as_array_mut) {
            keys.sort_by_key(Value::to_string);
        }
        Self { fields: shown, secrets, image: None }
    }

    /// `id` selects exactly this image when it is given as `field`.
    pub(crate) fn of_image(field: &str, id: impl ToString, name: impl ToString) -> Self {
        let image = Some(PinnedImage { name: name.to_string(), is_unreported: false });
        Self { image, ..Self::default() }.and(field, Some(id.to_string()))
    }

    pub(crate) fn unreported(self) -> Self {
        Self { image: self.image.map(|image| PinnedImage { is_unreported: true, ..image }), ..self }
    }

    pub(crate) fn and(mut self, field: &str, value: Option<impl Into<Value>>) -> Self {
        self.fields.extend(value.map(|value| (field.to_owned(), value.into())));
        self
    }

    pub fn secrets(&self) -> &BTreeMap<String, String> {
        &self.secrets
    }

    pub fn user_data_format(&self) -> Format {
        Format::in_input(&self.fields)
    }

    fn get(&self, field: &str) -> Option<&Value> {
        self.fields.get(field)
    }

    pub fn has_user_data(&self) -> bool {
        self.has_any(USER_DATA)
    }

    /// This setup with `newer` laid over it.
    pub fn with(&self, newer: &Self) -> Self {
        let mut merged = self.clone();
        for row in ROWS.into_iter().filter(|row| newer.has_any(row)) {
            merged.take_row(row, newer);
        }
        // Only that system boots from a script.
        if merged.get("operating_system").is_some_and(|system| system != "ipxe") {
            merged.take_row(&[IPXE_URL], &Self::default());
        }
        merged
    }

    /// The same after a wipe, which does not boot from an earlier ISO again.
    pub fn wiped_to(&self, newer: &Self) -> Self {
        let mut carried = self.clone();
        carried.take_row(&[ISO], &Self::default());
        carried.with(newer)
    }

    pub fn without_user_data(mut self) -> Self {
        self.take_row(USER_DATA, &Self::default());
        self
    }

    /// The same for a server that is found to match `wanted`. Its image stays pinned.
    pub fn matching(&self, wanted: &Self) -> Self {
        let mut merged = self.with(wanted);
        if self.image.is_some() {
            merged.take_row(IMAGE, self);
        }
        merged
    }

    /// What is on record, brought up to date with what the cloud shows.
    pub fn seen_as(&self, shown: &Self) -> Self {
        let mut merged = self.with(shown);
        if self.has_unreported_image() {
            merged.take_row(IMAGE, self);
        }
        merged
    }

    /// Whether the cloud shows another image than this one.
    pub fn is_contradicted_by(&self, shown: &Self) -> bool {
        self.image.is_some() && shown.image.is_some() && !self.has_unreported_image() && !self.same_in(IMAGE, shown)
    }

    /// What the cloud calls the image makes no difference.
    pub fn is_same_as(&self, other: &Self) -> bool {
        ROWS.into_iter().all(|row| self.same_in(row, other))
    }

    /// Every field that either side has.
    pub fn beside(&self, after: &Self) -> Vec<FieldPair> {
        let pair = |row: &[&str], name: &'static str| {
            let left_out = if name == "user_data_format" { "cloud-init" } else { "none" };
            let text = |setup: &Self| setup.text(name).or_else(|| setup.has_any(row).then(|| left_out.to_owned()));
            let is_same = (self.get(name) == after.get(name) && self.secrets.get(name) == after.secrets.get(name))
                || (row == IMAGE && self.has_image_named(after.get(name)));
            FieldPair { name, before: text(self), after: text(after), differs: !is_same }
        };
        let names = ROWS.into_iter().flat_map(|row| row.iter().map(move |name| (row, *name)));
        let given = names.filter(|(_, name)| self.get(name).or(after.get(name)).is_some());
        given.map(|(row, name)| pair(row, name)).collect()
    }

    /// What to ask of a server that runs `present`. `Err` names a field whose earlier value is not known.
    ///
    /// A field that is the same is left out, since a cloud carries it over, and may refuse it when it is asked for.
    pub fn way_back(&self, present: &Self, with_user_data: bool) -> Result<WayBack, &'static str> {
        // This drops what lapses by itself.
        let present = present.wiped_to(&Self::default().and("operating_system", self.get("operating_system").cloned()));
        let mut wanted = Self::default();
        for row in ROWS {
            let is_needed = match row {
                IMAGE => true,
                USER_DATA => with_user_data,
                [IPXE_URL] if self.has_any(row) => true,
                _ => !self.same_in(row, &present),
            };
            if is_needed && !self.has_any(row) {
                return Err(row[0]);
            } else if is_needed {
                wanted.take_row(row, self);
            }
        }
        Ok(WayBack { fields: wanted.fields, secrets: wanted.secrets })
    }

    fn has_any(&self, row: &[&str]) -> bool {
        row.iter().any(|name| self.fields.contains_key(*name))
    }

    fn same_in(&self, row: &[&str], other: &Self) -> bool {
        row.iter().all(|name| self.get(name) == other.get(name) && self.secrets.get(*name) == other.secrets.get(*name))
    }

    fn take_row(&mut self, row: &[&str], from: &Self) {
        for &name in row {
            self.fields.shift_remove(name);
            self.fields.extend(from.get(name).map(|value| (name.to_owned(), value.clone())));
            self.secrets.remove(name);
            self.secrets.extend(from.secrets.get(name).map(|digest| (name.to_owned(), digest.clone())));
        }
        if row == IMAGE {
            self.image.clone_from(&from.image);
        }
    }

    fn has_unreported_image(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.is_unreported)
    }

    fn has_image_named(&self, name: Option<&Value>) -> bool {
        self.image.as_ref().is_some_and(|image| name.is_some_and(|name| *name == image.name))
    }

    fn text(&self, field: &str) -> Option<String> {
        let value = self.get(field)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Some(match self.image.as_ref().filter(|image| IMAGE.contains(&field) && !image.name.ends_with(&text)) {
            Some(image) => format!("{} ({text})", image.name),
            None => text,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn setup(fields: Value) -> Setup {
        Setup::of_input(serde_json::from_value(fields).unwrap(), BTreeMap::new())
    }

    fn any_request() -> impl Strategy<Value = Setup> {
        let field = |choices: Vec<Value>| prop::option::of(prop::sample::select(choices));
        let rows = vec![
            field(vec![json!({"operating_system": "a"}), json!({"operating_system": "ipxe", "ipxe_url": "http://a"})]),
            field(vec![json!({"hostname": "a"}), json!({"hostname": "b"})]),
            field(vec![json!({"raid": "none"}), json!({"raid": "raid-1"}), json!({"disk_layout": [1]})]),
            field(vec![json!({"iso": "a"}), json!({"iso": "b"})]),
            field(vec![json!({"user_data": "a", "user_data_format": "raw"}), json!({"user_data_id": "b"})]),
        ];
        rows.prop_map(|rows| rows.into_iter().flatten().fold(Setup::default(), |all, row| all.with(&setup(row))))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_way_back_undoes_any_request_or_names_what_is_not_known(first in any_request(), second in any_request()) {
            let before = setup(json!({"operating_system": "first"})).wiped_to(&first);
            let after = before.wiped_to(&second);
            match before.way_back(&after, second.has_user_data()) {
                Ok(back) => prop_assert_eq!(after.wiped_to(&setup(back.fields.into())), before),
                Err(field) => prop_assert!(before.get(field).is_none() && !after.is_same_as(&before)),
            }
        }
    }

    #[test]
    fn an_image_is_the_same_by_its_name_or_its_id() {
        let pinned = Setup::of_image("image", 7, "debian-12");
        let differs = |image: &str| pinned.beside(&setup(json!({"image": image})))[0].differs;
        assert_eq!(["7", "debian-12", "debian-13"].map(differs), [false, false, true]);
        assert_eq!(pinned.beside(&pinned)[0].before.as_deref(), Some("debian-12 (7)"));
    }
}
