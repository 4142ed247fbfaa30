//! The engine's modules import only downward, in the order of the table in ARCHITECTURE.md.

use std::path::{Path, PathBuf};

const TOP_TO_BOTTOM: [&str; 18] = [
    "wiring",
    "supervisor",
    "views",
    "adoption",
    "overrides",
    "driver",
    "intake",
    "control",
    "follow",
    "cleanup",
    "notifications",
    "node",
    "fleet",
    "hooks",
    "tables",
    "live_config",
    "keyed",
    "model",
];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Each file of the engine, tests and root aside, with its top-level module, its depth below that, and its code.
fn modules() -> Vec<(String, usize, String)> {
    let engine = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let describe = |file: PathBuf| {
        let inside = file.strip_prefix(&engine).unwrap().with_extension("");
        let names: Vec<_> = inside.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod").collect();
        let text = std::fs::read_to_string(&file).unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        Some((names.first().filter(|_| !names.contains(&"tests"))?.to_string(), names.len(), code.join("\n")))
    };
    sources(engine.clone()).into_iter().filter_map(describe).collect()
}

#[test]
fn no_module_imports_from_one_above_it() {
    for (module, depth, code) in modules() {
        let place = TOP_TO_BOTTOM.iter().position(|name| *name == module).expect("every module has its place");
        for above in TOP_TO_BOTTOM[..place].iter().chain(&["Engine"]) {
            let paths = [format!("crate::engine::{above}"), format!("use {}{above}", "super::".repeat(depth))];
            assert!(!paths.iter().any(|path| code.contains(path)), "{module} imports {above}");
        }
    }
}

#[test]
fn the_model_neither_awaits_nor_reads_a_clock_and_only_the_tables_reach_the_store() {
    for (module, _, code) in modules() {
        let is_impure = ["async ", "tokio", "Utc::now", "Clock"].iter().any(|word| code.contains(word));
        assert!(module != "model" || !is_impure, "{code}");
        assert!(["tables", "wiring"].contains(&module.as_str()) || !code.contains("dyn Store"), "{module}");
    }
}
