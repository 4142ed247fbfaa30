mod structure;

use std::collections::BTreeMap;

use super::HETZNER;
use crate::user_data::wrapping::{from_base64, gunzip, gzip, to_base64};
use crate::user_data::{Filled, Format, MAX_BYTES, Position, ServerValues, UserData, Values, lint, mime};

const NAMED: &str = "#cloud-config\nhostname: {{ rekindle.server.name }}\n";
const WEB_1: &str = "#cloud-config\nhostname: web-1\n";

fn one(key: &str, value: &str) -> BTreeMap<String, String> {
    [(key.to_owned(), value.to_owned())].into()
}

/// For a server with the label `x`.
fn filled_as(format: Format, text: &str, label: &str) -> Result<Filled, String> {
    let mut labels = one("x", label);
    labels.extend(one("k3s.io/node-role", "agent"));
    let server = ServerValues {
        id: "42",
        name: "web-1",
        ipv4: "192.0.2.1".parse().ok(),
        ipv6: "2001:db8::1".parse().ok(),
        private_ip: None,
        location: "fsn1",
        labels: &labels,
    };
    let given = UserData::new(text, Some(format), false);
    given.check(HETZNER)?;
    Filled::new(&given, Values::of(&server), HETZNER)
}

/// With `value` as both the label and the secret `x`.
fn sent_as(format: Format, text: &str, value: &str) -> Result<String, String> {
    Ok(filled_as(format, text, value)?.with_secrets(one("x", value))?.0)
}

fn sent(text: &str, value: &str) -> Result<String, String> {
    sent_as(Format::CloudInit, text, value)
}

#[track_caller]
fn assert_refused(text: &str, value: &str, says: &str) {
    let reason = sent(text, value).expect_err(text);
    assert!(reason.contains(says) && !reason.contains("SECRET"), "{text}: {reason}");
}

fn multipart(parts: &[(&str, &str, &str)]) -> String {
    let part = |(kind, encoding, body): &(&str, &str, &str)| {
        format!("--EDGE\nContent-Type: {kind}\nContent-Transfer-Encoding: {encoding}\n\n{body}\n")
    };
    let parts: String = parts.iter().map(part).collect();
    format!("Content-Type: multipart/mixed; boundary=\"EDGE\"\nMIME-Version: 1.0\n\n{parts}--EDGE--\n")
}

/// A part in each encoding.
fn in_every_encoding(config: &str) -> String {
    multipart(&[
        ("text/cloud-config", "7bit", config),
        ("text/cloud-config", "base64", &to_base64(config.as_bytes())),
        ("application/x-gzip", "base64", &to_base64(&gzip(config.as_bytes()))),
        ("text/cloud-config", "quoted-printable", &config.replace("rekindle", "re=\nkin=64le")),
    ])
}

fn contents(text: &str) -> Vec<String> {
    let content = |part: &mailparse::ParsedMail| {
        let bytes = part.get_body_raw().unwrap();
        let bytes = if mime::is_gzip(part) { gunzip(&bytes, MAX_BYTES).unwrap() } else { bytes };
        String::from_utf8(bytes).unwrap().replace('\r', "").trim_end().to_owned() + "\n"
    };
    mime::leaves(&mailparse::parse_mail(text.as_bytes()).unwrap()).map(content).collect()
}

#[test]
fn every_placeholder_is_filled_and_other_templates_pass() {
    let others = "{{ v1.region }} {{.Names}} ${{ secrets.A }} ${a} {{ rekindle }} {{ my.rekindle.x }} {{rekindled.x}}";
    let text = format!(
        "#!/bin/sh\n{others}\n{{{{rekindle.server.id}}}} {{{{ rekindle.server.name|json }}}} {}\n",
        "{{ rekindle.server.ipv4 }} {{ rekindle.server.ipv6 }} {{ rekindle.server.location | base64 }} \
         {{  rekindle.label.k3s.io/node-role\n  }} {{ rekindle.secret.x }}"
    );
    let expected = format!("#!/bin/sh\n{others}\n42 \"web-1\" 192.0.2.1 2001:db8::1 ZnNuMQ== agent K10ab::server:cd\n");
    assert_eq!(sent(&text, "K10ab::server:cd").unwrap(), expected);
    assert_eq!(sent(&format!("\u{feff}{}", NAMED.replace('\n', "\r\n")), "a").unwrap(), WEB_1);
}

#[test]
fn a_slip_is_refused_with_its_place_and_the_likely_word() {
    let cases = [
        ("{{ rekindle.server.nmae }}", "at line 2, column 6. Did you mean `rekindle.server.name`?"),
        ("{{ rekindle.labels.role }}", "Did you mean `rekindle.label`?"),
        ("{{ rekindle.name }}", "Did you mean `rekindle.server.name`?"),
        ("{{ rekindle.server.SECRET }}", "Use one of `rekindle.server.id`, "),
        ("{{ rekindle.secret }}", "no key"),
        ("{{ rekindle.label.x | jsno }}", "Did you mean `json`?"),
        ("{{ rekindle.label.x | json | base64 }}", "malformed"),
        ("{{ rekindle.label.x SECRET", "malformed placeholder at line 2, column 6"),
        ("{{ rekindle.label.k3s.io/node-rol }}", "no such label. Did you mean `k3s.io/node-role`?"),
        ("{{ rekindle.server.private_ip }}", "`rekindle.server.private_ip` at line 2, column 6, but the server has"),
        ("{{ rekindle.secret.token }}", "printed no such name"),
    ];
    for (placeholder, says) in cases {
        assert_refused(&format!("#!/bin/sh\necho {placeholder}\n"), "SECRET", says);
    }
    assert_refused("#!/bin/sh\n{{ rekindle.label.x | json }}", "", "is empty");
    assert_refused("#!/bin/sh\n{{ rekindle.secret.x | base64 }}", "", "an empty value");
    assert!(sent_as(Format::Raw, "{{ rekindle.server.nmae }}", "a").unwrap_err().contains("Did you mean"));
}

#[test]
fn only_a_plain_token_passes_without_a_filter() {
    let script = "#!/bin/sh\necho {{ rekindle.secret.x }}\n";
    for token in ["AABF3JGZDX3P5PMEXLND6TS6FCWO6", "ghs_a-b.c", "a+b/c==", "-Yq_3", "https://10.0.0.2:6443"] {
        assert_eq!(sent(script, token).unwrap(), format!("#!/bin/sh\necho {token}\n"));
    }
    for other in ["-", "---", "...", "=", "SECRET:", ":SECRET", "--SECRET", "a SECRET", "SECRET\n", "$SECRET", "é"] {
        assert_refused(script, other, "Add `| json`");
    }
}

#[test]
fn a_value_that_yaml_would_respell_needs_quotes() {
    let bare = "#cloud-config\nfinal_message: {{ rekindle.label.x }}\n";
    for value in ["no", "null", "On", "010", "1.10", "12:30", "2024-01-31", "0x1f", "1_0"] {
        assert_refused(bare, value, "Put it in quotes");
        let quoted = bare.replace("{{", "'{{").replace("}}", "}}'");
        assert!(sent(&quoted, value).unwrap().ends_with(&format!("'{value}'\n")));
    }
    for value in ["42", "true", "1.2.3", "none"] {
        assert!(sent(bare, value).unwrap().ends_with(&format!(": {value}\n")));
    }
    let file = "#cloud-config\nwrite_files:\n- path: /a.yaml\n  content: |\n    country: {{ rekindle.label.x }}\n";
    assert_refused(file, "no", "at line 5, column 14, whose value YAML would read as a boolean");
    assert!(sent(&file.replace("a.yaml", "a.txt"), "no").is_ok());
}

#[test]
fn a_plain_word_that_would_change_the_structure_is_refused() {
    let key = "hostname: {{ rekindle.server.name }}\n{{ rekindle.label.x }}: b\nfqdn: {{ rekindle.server.name }}\n";
    assert_refused(&format!("#cloud-config\n{key}"), "hostname", "`rekindle.label.x` at line 3, column 1");
    assert_refused(&format!("## template: jinja\n#cloud-config\n{key}"), "hostname", "change the structure");
    let archive =
        format!("#cloud-config-archive\n- content: |\n    #cloud-config\n    {}", key.replace('\n', "\n    "));
    assert_refused(&archive, "hostname", "change the structure");
    let talos = format!("a: 1\n---\n{key}");
    assert!(sent_as(Format::Raw, &talos, "hostname").unwrap_err().contains("change the structure"));
    assert_refused("#cloud-config{{ rekindle.label.x }}\na: b\n", "-archive", "change the structure");
    assert_refused("#!/bin/sh\n{{ {{ rekindle.label.x }} }}\n", "rekindle.secret.x", "change the structure");
    assert_refused("#!/bin/sh\n{{ rekindle.label.x }}\n", "MIME-Version:1", "MIME header or boundary");
    let script = multipart(&[("text/x-shellscript", "7bit", "#!/bin/sh\n--{{ rekindle.label.x }}\n\n#!/bin/sh")]);
    assert_refused(&script, "EDGE", "MIME header or boundary");
    assert_refused(&script.replace("7bit", "{{ rekindle.label.x }}"), "7bit", "outside the content");
}

#[test]
fn jinja_gets_a_value_only_as_text() {
    let template = |line: &str| format!("## template: jinja\n#cloud-config\n{line}\nfqdn: {{{{ v1.region }}}}\n");
    let beside = sent(&template("hostname: {{ rekindle.label.x | json }}"), "{{ 7 }}").unwrap();
    assert_eq!(beside, template(r#"hostname: "\u007b\u007b 7 \u007d\u007d""#));
    let inside = template("{% set a = {{ rekindle.label.x | json }} %}\nhostname: {{ a }}");
    assert!(sent(&inside, "web").unwrap().contains("{% set a = \"web\" %}"));
    assert_refused(&inside, "a\nruncmd: [SECRET]", "inside a jinja tag");
    assert_refused(&template("{% if {{ rekindle.label.x }} %}{% endif %}"), "a", "jinja syntax error");
}

#[test]
fn every_wrapping_is_filled_and_kept() {
    assert_eq!(sent(&to_base64(NAMED.as_bytes()), "a").unwrap(), to_base64(WEB_1.as_bytes()));
    assert_eq!(sent_as(Format::Raw, &to_base64(NAMED.as_bytes()), "a").unwrap(), to_base64(WEB_1.as_bytes()));
    assert_eq!(contents(&sent(&in_every_encoding(NAMED), "a").unwrap()), [WEB_1; 4]);
    let packed = sent(&to_base64(&gzip(in_every_encoding(NAMED).replace('\n', "\r\n").as_bytes())), "a").unwrap();
    let unpacked = gunzip(&from_base64(&packed).unwrap(), MAX_BYTES).unwrap();
    assert_eq!(contents(str::from_utf8(&unpacked).unwrap()), [WEB_1; 4]);

    let long = format!("a={}", "b".repeat(200));
    let config = "#cloud-config\nfinal_message: {{ rekindle.secret.x }}\n";
    let expected = format!("#cloud-config\nfinal_message: {long}\n");
    assert_eq!(contents(&sent(&in_every_encoding(config), &long).unwrap()), [expected.as_str(); 4]);

    let untouched = in_every_encoding("#cloud-config\n# rekindle\nhostname: a\n");
    assert_eq!(sent(&untouched, "a").unwrap(), untouched);
}

#[test]
fn a_placeholder_in_encoded_file_content_is_refused() {
    let (plain, packed) = (to_base64(NAMED.as_bytes()), to_base64(&gzip(NAMED.as_bytes())));
    for content in [
        format!("encoding: b64, content: {plain}"),
        format!("encoding: gz+b64, content: {packed}"),
        format!("content: !!binary {plain}"),
    ] {
        assert_refused(&format!("#cloud-config\nwrite_files: [{{path: /a, {content}}}]\n"), "a", "stay unfilled");
    }
    assert_refused(&format!("#cloud-config-archive\n- content: !!binary {plain}\n"), "a", "stay unfilled");
}

#[test]
fn a_template_is_checked_with_its_values_open_and_at_its_own_positions() {
    let good = "#cloud-config\nhostname: {{ rekindle.server.name }}\nfqdn: {{ rekindle.server.name }}.example.test\n\
                package_upgrade: {{ rekindle.label.upgrade }}\nssh_authorized_keys:\n- {{ rekindle.secret.key | json }}\n\
                runcmd:\n- {{ rekindle.label.x }}\n- [join, {{ rekindle.secret.x }}, \"{{ rekindle.server.ipv6 }}\"]\n\
                write_files:\n- {path: /a, encoding: b64, content: {{ rekindle.secret.x | base64 }}}\n";
    let parts = multipart(&[("text/cloud-config", "7bit", good)]);
    for text in [good, &parts, &format!("## template: jinja\n{good}")] {
        let problems = lint(text.as_bytes(), HETZNER);
        assert_eq!((problems.errors, problems.warnings), (vec![], vec![]), "{text}");
    }
    let bad = "#cloud-config\nruncmd: [{{ rekindle.server.name }}, 42]\n";
    assert_eq!(lint(bad.as_bytes(), HETZNER).errors[0].position, Position { line: 2, column: 38 });
    let parts = multipart(&[("text/cloud-config", "7bit", &bad.replace("name", "nmae"))]);
    assert_eq!(lint(parts.as_bytes(), HETZNER).errors[0].position, Position { line: 9, column: 10 });
}

#[test]
fn json_that_would_keep_its_quotes_is_found_before_any_value_is_known() {
    for content in ["\"@\"", "'@'", "|\n    @", "|\n    token: \"@\""] {
        let text = format!("#cloud-config\nwrite_files:\n- path: /a.yaml\n  content: {content}\n");
        let errors = lint(text.replace('@', "{{ rekindle.secret.x | json }}").as_bytes(), HETZNER).errors;
        assert!(errors[0].to_string().contains("quoted `| json` placeholder"), "{content}: {errors:?}");
    }
    assert!(sent("#!/bin/sh\necho '{{ rekindle.secret.x | json }}' > a.json\n", "a b").is_ok());
}

#[test]
fn a_whole_file_may_be_one_value_with_several_documents() {
    let text = "#cloud-config\nwrite_files:\n- path: /m.yaml\n  content: {{ rekindle.secret.x | json }}\n";
    assert!(sent(text, "a: 1\n---\nb: 2\n").unwrap().contains(r"\u000a---\u000ab"));
}

#[test]
fn a_placeholder_that_pyyaml_has_folded_is_filled_in() {
    for folded in ["{{\\\n  \\ rekindle.server.name }}", "{{ rekindle.server.name\\\n  \\ }}"] {
        let filled = sent(&format!("#cloud-config\nhostname: \"{folded}\"\n"), "a").unwrap();
        assert_eq!(filled, "#cloud-config\nhostname: \"web-1\"\n");
    }
}

#[test]
fn the_result_is_checked_like_any_user_data() {
    assert_refused("#cloud-config\nruncmd:\n- {{ rekindle.label.x }}\n", "42", "with its values filled in");
    let many = format!("#!/bin/sh\n{}", "{{ rekindle.secret.x }}\n".repeat(2000));
    assert!(many.len() > 32768 && sent(&many, "short").is_ok());
    assert_refused(&many, &"SECRET".repeat(3), "over the limit of 32768 bytes");
    assert_refused(&many, &"SECRET".repeat(1000), "over 1 MiB");

    let text = "#cloud-config\npackage_updat: true\nssh_authorized_keys: [{{ rekindle.label.x }}]\n";
    let filled = filled_as(Format::CloudInit, text, "no-key").unwrap();
    let [warning] = filled.warnings() else { panic!("{:?}", filled.warnings()) };
    assert!(warning.contains("ssh_authorized_keys"), "{warning}");
}

#[test]
fn held_text_matches_with_any_secret_and_with_nothing_else() {
    let config = "#cloud-config\nhostname: {{ rekindle.label.x }}\nfqdn: {{ rekindle.secret.x | json }}\n\
                  runcmd:\n- join {{ rekindle.secret.x | base64 }}\n";
    let held = |text: &str, label: &str, secret: &str| {
        filled_as(Format::CloudInit, text, label).unwrap().with_secrets(one("x", secret)).unwrap().0
    };
    for text in [config.to_owned(), in_every_encoding(config), to_base64(&gzip(config.as_bytes()))] {
        let wanted = filled_as(Format::CloudInit, &text, "a").unwrap();
        for secret in ["b", "another \"one\"\n"] {
            let held = held(&text, "a", secret);
            assert!(wanted.is_same_as(&held) && wanted.is_held_as(&held, false) && wanted.matches_created_with(&held));
        }
        assert!(!wanted.is_same_as(&held(&text, "other", "b")) && !wanted.is_same_as(&text));
        assert_eq!(wanted.server_values(), one("rekindle.label.x", "a"));
    }
    let (wanted, held) = (filled_as(Format::CloudInit, config, "a").unwrap(), held(config, "a", "b"));
    assert!(wanted.is_same_as(&(held.replace('\n', "\r\n") + "\n")));
    for longer in [format!("{held}- more\n"), format!("{} --more\n", held.trim_end())] {
        assert!(!wanted.is_same_as(&longer), "{longer}");
    }
    let with_variable = filled_as(Format::CloudInit, "#!/bin/sh\n{{ ip }} {{ rekindle.secret.x }}\n", "a").unwrap();
    assert!(with_variable.is_held_as("#!/bin/sh\nany text b\n", true));
    assert!(!with_variable.is_held_as("#!/bin/sh\nany text b\n", false));
}
