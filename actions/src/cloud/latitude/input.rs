//! What a reinstall asks for, and the checks of it that need no call.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::is_id;
use crate::input::InputError;

const LONGEST_HOSTNAME: usize = 32;

/// What is `None` stays as the server has it.
pub(crate) struct Input {
    pub operating_system: Option<String>,
    pub hostname: Option<String>,
    pub ssh_keys: Option<BTreeSet<String>>,
    pub user_data_id: Option<String>,
    /// Whether a warning about the object that `user_data_id` names refuses the run.
    pub user_data_strict: bool,
    pub disks: Option<Disks>,
    pub ipxe_url: Option<String>,
}

/// What `raid` and `disk_layout` decide between them, in the cloud's words. At most one is set.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Disks {
    pub raid: Option<String>,
    pub layout: Vec<serde_json::Value>,
}

/// The hostname rule is that of Latitude's own Terraform provider.
pub(crate) fn check_input(input: &Input) -> Result<(), InputError> {
    let is_hostname = |name: &str| {
        name.len() <= LONGEST_HOSTNAME
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'))
            && name.trim_matches(['.', '-']) == name
    };
    if input.hostname.as_deref().is_some_and(|name| !is_hostname(name)) {
        return Err(InputError::new(format!(
            "on Latitude.sh, `hostname` takes at most {LONGEST_HOSTNAME} letters, digits, dots and hyphens, with a \
             letter or digit at both ends"
        ))
        .about(&["hostname"]));
    }
    if input.user_data_id.as_deref().is_some_and(|id| !is_id("ud_", id)) {
        return Err(InputError::new("`user_data_id` takes an id that begins with ud_; give text as `user_data`")
            .about(&["user_data_id"]));
    }
    Ok(())
}
