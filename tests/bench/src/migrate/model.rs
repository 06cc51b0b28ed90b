//! The cases that need a model, through the one that the `PURSER_MODEL…` variables name.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cases::{Case, read};

pub fn run(purser: &Path, cases: &[Case]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (file, mut counts) = (
        scratch.path().join("input.yaml"),
        BTreeMap::from([("solved", 0), ("refused", 0), ("wrongly accepted", 0)]),
    );
    for case in cases.iter().filter(|it| !it.needs_no_model) {
        fs::write(&file, &case.input)?;
        let mut command = Command::new(purser);
        command
            .args(["migrate", "--write", "--output", "json", "--from-crds"])
            .arg(&case.old_crd)
            .arg("--to-crds")
            .arg(&case.new_crd);
        let output = command
            .args(case.to_version.iter().map(|it| format!("--to-version={it}")))
            .arg(&file)
            .output()?;
        let report: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let failure = report["documents"][0]["failures"][0]["reason"].as_str().unwrap_or_default();
        // An endpoint that is down must not pass for a careful model.
        ensure!(
            !failure.starts_with("the model failed") || failure.contains("cut off"),
            "{}: {failure}",
            case.name
        );
        let outcome = match report["verdict"] == "migrated" {
            false => "refused",
            true if case.expected == Some(read(&file)?) => "solved",
            true => "wrongly accepted",
        };
        println!("  {:<58}{outcome:<18}{failure:.80}", case.name);
        *counts.entry(outcome).or_default() += 1;
    }
    println!("Through {}: {counts:?}", std::env::var("PURSER_MODEL")?);
    Ok(())
}
