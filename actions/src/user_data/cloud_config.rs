//! What a cloud-config, or an archive of them, must hold once its YAML has loaded.

use super::Problem;
use super::payload::{Kind, Review};
use super::yaml::{self, Node, Value};

/// The top-level keys in cloud-init 26.2's `schema-cloud-config-v1.json`.
const KNOWN_KEYS: &str = "\
    allow_public_ssh_keys ansible apk_repos apt apt_pipelining apt_reboot_if_required apt_update apt_upgrade \
    authkey_hash autoinstall bootcmd byobu_by_default ca-certs ca_certs chef chpasswd cloud_config_modules \
    cloud_final_modules cloud_init_modules create_hostname_file device_aliases disable_ec2_metadata disable_root \
    disable_root_opts disk_setup drivers fan final_message fqdn fs_setup groups growpart grub-dpkg grub_dpkg hostname \
    keyboard landscape launch-index locale locale_configfile lxd manage_etc_hosts manage_resolv_conf mcollective \
    merge_how merge_type migrate mount_default_fields mounts no_ssh_fingerprints ntp output \
    package_reboot_if_required package_update package_upgrade packages password phone_home power_state \
    prefer_fqdn_over_hostname preserve_hostname puppet random_seed reporting resize_rootfs resolv_conf \
    rh_subscription rpi rsyslog runcmd salt_minion snap spacewalk ssh ssh_authorized_keys ssh_deletekeys \
    ssh_fp_console_blacklist ssh_genkeytypes ssh_import_id ssh_key_console_blacklist ssh_keys ssh_publish_hostkeys \
    ssh_pwauth ssh_quiet_keygen swap system_info timezone ubuntu_advantage ubuntu_pro updates user users vendor_data \
    version wireguard write_files yum_repo_dir yum_repos zypper";

pub(super) fn check(review: &mut Review, text: &str) -> Result<(), Problem> {
    let root = yaml::load(review, text)?;
    let settings = match root.as_deref().filter(|root| !root.is_null()).map(|root| &root.value) {
        Some(Value::Mapping(settings)) if !settings.is_empty() => settings,
        // `{}` is how an author says "nothing" on purpose.
        Some(Value::Mapping(_)) => {
            review.has_effect = true;
            return Ok(());
        }
        None => {
            review.warn("is an empty cloud-config");
            return Ok(());
        }
        Some(Value::List(_)) => {
            return review
                .refuse("is a list, but a cloud-config must be a mapping. Remove the `- ` before its top-level keys");
        }
        Some(Value::Scalar { .. }) => {
            return review.refuse(
                "is plain text, but a cloud-config must be a mapping. Write `key: value`, with a space after the colon",
            );
        }
    };
    review.has_effect = true;

    let says_how_to_merge = review.has_merge_header
        || settings.iter().any(|(key, _)| matches!(key.text(), Some("merge_how" | "merge_type")));
    let mut keys = Vec::new();
    for (key, value) in settings.iter().filter(|(key, _)| !key.is_plain("<<")) {
        let Some(known) = KNOWN_KEYS.split(' ').find(|known| key.text() == Some(known)) else {
            warn_of_unknown_key(review, key);
            continue;
        };
        check_shape(review, known, value)?;
        if review.config_keys.contains(known) && !says_how_to_merge && matches!(value.value, Value::List(_)) {
            review.warn(format!(
                "sets `{known}` again, which replaces the list of an earlier part. To keep both, set `merge_how`"
            ));
        }
        keys.push(known);
    }
    review.config_keys.extend(keys);
    Ok(())
}

fn warn_of_unknown_key(review: &mut Review, key: &Node) {
    let advice = key
        .name()
        .and_then(|name| {
            let distances = KNOWN_KEYS.split(' ').map(|known| (strsim::osa_distance(name, known), known));
            distances.min().filter(|(distance, _)| *distance <= 2)
        })
        .map_or("Check its spelling and indent".to_owned(), |(_, known)| format!("Did you mean `{known}`?"));
    review.warn(format!("has an unknown top-level {}, which cloud-init may ignore. {advice}", key.describe_as_key()));
}

/// Refuses the slips that are valid YAML, yet make cloud-init give up on a whole module.
fn check_shape(review: &Review, key: &str, value: &Node) -> Result<(), Problem> {
    if !matches!(key, "runcmd" | "bootcmd" | "write_files") || value.is_null() {
        return Ok(());
    }
    let Value::List(entries) = &value.value else {
        return review
            .refuse(format!("needs a list at {}, or cloud-init skips it. Start each entry with `- `", value.position));
    };
    for entry in entries {
        let is_mapping = matches!(entry.value, Value::Mapping(_));
        if key == "write_files" && !is_mapping {
            return review.refuse(format!(
                "has a file entry at {} that is not a mapping. Give it `path:` and `content:`",
                entry.position
            ));
        }
        if key != "write_files" && (is_mapping || entry.is_boolean()) {
            return review.refuse(format!(
                "has a command at {} that YAML reads as a mapping or a boolean, so cloud-init would run none of that \
                 list. Put the whole command in quotes",
                entry.position
            ));
        }
    }
    Ok(())
}

pub(super) fn check_archive(review: &mut Review, text: &str) -> Result<(), Problem> {
    let root = yaml::load(review, text)?;
    let Some(Value::List(entries)) = root.as_deref().map(|root| &root.value) else {
        return review.refuse("is a cloud-config-archive, which must be a list. Start each entry with `- `");
    };
    for (number, entry) in (1..).zip(entries) {
        review.within(&format!("archive entry {number}"), |review| check_entry(review, entry))?;
    }
    Ok(())
}

fn check_entry(review: &mut Review, entry: &Node) -> Result<(), Problem> {
    let content = entry.get("content").unwrap_or(entry);
    if matches!(content.value, Value::Scalar { binary: true, .. }) {
        review.has_effect = true;
        return Ok(());
    }
    let Some(text) = content.text() else {
        return review.refuse("has no text as its content. Write `content: |` and indent the text below it");
    };
    let kind = match entry.get("type").filter(|declared| !declared.is_null()).and_then(Node::text) {
        Some(content_type) => Kind::from_content_type(&content_type.to_ascii_lowercase()),
        None => Kind::from_header(text).or(Some(Kind::CloudConfig)),
    };
    review.has_merge_header = entry.get("Merge-Type").or(entry.get("X-Merge-Type")).is_some();
    match kind {
        // cloud-init expands these two before it opens an archive, and not again.
        None | Some(Kind::Archive | Kind::Include) => review.unknown_content_type(),
        Some(kind) => review.by_kind(kind, text),
    }
}
