use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

const SCRIPT: &str = "text/x-shellscript";
const ONE: (&str, &str) = (SCRIPT, "#!/bin/sh\necho one\necho done");
const TWO: (&str, &str) = (SCRIPT, "#!/bin/sh\necho two");
const SETTINGS: (&str, &str) = ("text/cloud-config", CONFIG);

fn between(before: &str, after: &str) -> Vec<PartDiff> {
    diff(Some((before, Format::CloudInit)), (after, Format::CloudInit))
}

/// Each entry's name, and below it the lines that are added or removed.
fn changed(before: &str, after: &str) -> Vec<String> {
    let summary = |part: &PartDiff| {
        let lines = part.diff.lines().filter(|line| line.starts_with(['+', '-']));
        [part.name.as_str()].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
    };
    between(before, after).iter().map(summary).collect()
}

/// What the real `patch` makes of `text`. The hunks must fit exactly where they say.
fn patched(text: &str, hunks: &str) -> String {
    let name = format!("rekindle-diff-{}-{:?}", std::process::id(), std::thread::current().id());
    let file = std::env::temp_dir().join(name);
    std::fs::write(&file, text).unwrap();
    let mut command = Command::new("patch");
    command.args(["--force", "--fuzz=0", "--unified", "--no-backup-if-mismatch", "--reject-file=-"]).arg(&file);
    let mut patch = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("`patch` is installed");
    patch.stdin.take().unwrap().write_all(hunks.as_bytes()).unwrap();
    let output = patch.wait_with_output().unwrap();
    let result = std::fs::read_to_string(&file).unwrap();
    std::fs::remove_file(file).unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !said.contains("Hunk"), "{said}");
    result
}

#[test]
fn plain_text_is_one_part_however_it_was_saved() {
    let diff_of = |text: &str| vec![PartDiff { name: "user data".into(), diff: text.into() }];
    for saved in as_people_save_it(CONFIG) {
        let saved = decode_file(&saved).unwrap();
        assert_eq!(between(&saved, CONFIG), []);
        assert_eq!(
            between(&saved, "#cloud-config\nhostname: web-2"),
            diff_of("@@ -1,2 +1,2 @@\n #cloud-config\n-hostname: web-1\n+hostname: web-2\n")
        );
        let added = diff(None, (&saved, Format::CloudInit));
        assert_eq!(added, diff_of("@@ -0,0 +1,2 @@\n+#cloud-config\n+hostname: web-1\n"));
    }
}

#[test]
fn an_inserted_part_and_a_new_boundary_leave_the_other_parts_out() {
    let before = multipart(&[SETTINGS, ONE]);
    let after = multipart(&[TWO, SETTINGS, (SCRIPT, "#!/bin/sh\necho one\nmkfs /dev/sdb")]);
    let after = after.replace("=B", "=\"==73==\"").replace("--B", "--==73==");
    let added = "MIME part 1 (text/x-shellscript)\n+Content-Type: text/x-shellscript\n+\n+#!/bin/sh\n+echo two";
    assert_eq!(changed(&before, &after), [added, "MIME part 3 (text/x-shellscript)\n-echo done\n+mkfs /dev/sdb"]);
    assert_eq!(between(&after, &before)[1].name, "MIME part 1 (text/x-shellscript), removed");
}

#[test]
fn headers_order_and_text_outside_the_parts_are_shown() {
    let before = multipart(&[ONE, TWO]);
    for header in ["Merge-Type: list(append)", "Content-Disposition: attachment; filename=a.sh", "Launch-Index: 1"] {
        let found = changed(&before, &multipart(&[ONE, (&format!("{SCRIPT}\n{header}"), TWO.1)]));
        assert!(matches!(&found[..], [only] if only.ends_with(&format!(")\n+{header}"))), "{found:?}");
    }
    let retyped = changed(&before, &multipart(&[ONE, ("text/cloud-boothook", TWO.1)]));
    let lines = "-Content-Type: text/x-shellscript\n+Content-Type: text/cloud-boothook";
    assert_eq!(retyped, [format!("MIME part 2 (text/cloud-boothook)\n{lines}")]);

    let swapped = between(&before, &multipart(&[TWO, ONE]));
    assert!(matches!(&swapped[..], [only] if only.name.starts_with("order of")), "{swapped:?}");

    // Python reads on past a line that only starts like the last boundary.
    let longer = multipart(&[SETTINGS, ONE, (SCRIPT, "#!/bin/sh\necho two\n--B--x\nmkfs /dev/sdb")]);
    assert!(changed(&before, &longer).concat().contains("+mkfs /dev/sdb"));

    let respelled = changed(&before, &before.replace("=B", "=C").replace("--B", "--C"));
    assert!(matches!(&respelled[..], [only] if only.starts_with("user data\n") && only.contains("+--C--")));
}

#[test]
fn encoded_parts_and_files_are_shown_decoded() {
    type Encode = fn(&str) -> String;
    let (base64, packed): (Encode, Encode) =
        (|text| to_base64(text.as_bytes()), |text| to_base64(&gzip(text.as_bytes())));
    let texts = ["#!/bin/sh\necho a=1\ntrue\n", "#!/bin/sh\necho a=2\ntrue\n"];
    for (kind, encoding, encode) in [
        (SCRIPT, "base64", base64),
        ("application/x-gzip", "base64", packed),
        (SCRIPT, "quoted-printable", |text| text.replace('=', "=3D")),
    ] {
        let headers = format!("{kind}\nContent-Transfer-Encoding: {encoding}");
        let [before, after] = texts.map(|text| multipart(&[(&headers, &encode(text))]));
        assert_eq!(changed(&before, &after), [format!("MIME part 1 ({kind})\n-echo a=1\n+echo a=2")]);
    }
    for (keys, encode) in [
        ("encoding: b64, content:", base64),
        ("encoding: gz+b64, content:", packed),
        ("encoding: gzip, content: !!binary", packed),
    ] {
        let [before, after] =
            texts.map(|text| format!("#cloud-config\nwrite_files:\n- {{path: /a, {keys} '{}'}}", encode(text)));
        assert_eq!(changed(&before, &after)[1..], ["user data: /a, decoded\n-echo a=1\n+echo a=2"]);
    }
}

#[test]
fn a_line_cannot_hide_itself() {
    let found = changed("#!/bin/sh", "#!/bin/sh\nmkfs /dev/sdb #\r\u{1b}[2K\u{202e}\té");
    assert_eq!(found, ["user data\n+mkfs /dev/sdb #\\r\\u{1b}[2K\\u{202e}\té"]);
}

/// The search for the shortest diff is quadratic on these, so only its deadline lets this test end.
#[test]
fn the_largest_unlike_texts_still_get_a_right_diff() {
    let noise = |seed: u8| -> String {
        let bytes = (0..MAX_BYTES / 40).flat_map(|count| Sha1::digest(format!("{seed} {count}")));
        bytes.flat_map(|byte| [char::from(b'!' + byte % 8), '\n']).collect()
    };
    let (before, after) = (noise(1), noise(2));
    assert!(patched(&before, &between(&before, &after)[0].diff) == after);
}

#[test]
fn files_that_unpack_without_end_are_not_shown() {
    let bomb = to_base64(&gzip(&vec![b'a'; MAX_BYTES]));
    let files: String = (0..500).map(|n| format!("- {{path: /{n}, encoding: gz+b64, content: *bomb}}\n")).collect();
    let found = between(CONFIG, &format!("#cloud-config\nbomb: &bomb {bomb}\nwrite_files:\n{files}"));
    assert_eq!(found.iter().filter(|part| part.diff.contains("+(not shown")).count(), 499);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn patch_turns_the_old_text_into_the_new(lines in prop::collection::vec(("[-+@a ]{0,2}", 0..10), 0..60)) {
        let without = |mark| {
            let kept = lines.iter().filter(|line| line.1 != mark).map(|line| format!("{}\n", line.0));
            format!("{}#\n", kept.collect::<String>())
        };
        let (before, after) = (without(0), without(1));
        match &between(&before, &after)[..] {
            [] => prop_assert_eq!(before, after),
            [only] => prop_assert_eq!(patched(&before, &only.diff), after),
            more => prop_assert!(false, "{more:?}"),
        }
    }

    #[test]
    fn the_diff_is_empty_only_for_the_same_revision(at in any::<prop::sample::Index>(), cut in 0..3usize, put in "[-B:\n\r =é]{0,3}") {
        let before = multipart(&[SETTINGS, ONE, ("text/plain\nContent-Transfer-Encoding: base64", "IyEvYmluL3NoCg==")]);
        let at = at.index(before.len() - cut);
        let after = format!("{}{put}{}", &before[..at], &before[at + cut..]);
        let found = between(&before, &after);
        prop_assert_eq!(found.is_empty(), revision(&before, Format::CloudInit) == revision(&after, Format::CloudInit));
        prop_assert!(found.iter().all(|part| part.diff.starts_with("@@ ")));
    }
}
