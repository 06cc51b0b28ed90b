//! The migrations to measure: real projects' from `PURSER_FIXTURES`, or else our example.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

pub struct Case {
    pub name: String,
    pub input: String,
    pub expected: Option<Value>,
    pub old_crd: PathBuf,
    pub new_crd: PathBuf,
    /// Given if the old version is still served.
    pub to_version: Option<String>,
    pub needs_no_model: bool,
}

pub fn read(path: &Path) -> Result<Value> {
    let document = purser_yaml::parse(&fs::read_to_string(path)?).pop().context("an empty file")?;
    Ok(document.map_err(|broken| anyhow!("{}: {}", path.display(), broken.problem))?.to_value())
}

pub fn all() -> Result<Vec<Case>> {
    let Some(fixtures) = std::env::var_os("PURSER_FIXTURES") else {
        println!("PURSER_FIXTURES is not set, so the only case is examples/migration.");
        let example = Path::new("examples/migration").canonicalize()?;
        return Ok(vec![Case {
            name: "example".into(),
            input: fs::read_to_string(example.join("apps/widget.yaml"))?,
            expected: None,
            old_crd: example.join("old.yaml"),
            new_crd: example.join("new.yaml"),
            to_version: None,
            needs_no_model: true,
        }]);
    };
    let entries = fs::read_dir(Path::new(&fixtures).join("migration/cases"))?;
    let mut cases = entries.map(|entry| from_folder(&entry?.path())).collect::<Result<Vec<_>>>()?;
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(cases)
}

fn from_folder(folder: &Path) -> Result<Case> {
    let about = read(&folder.join("case.json"))?;
    let text = |field: &str| about[field].as_str().unwrap_or_default();
    Ok(Case {
        name: folder.file_name().unwrap_or_default().display().to_string(),
        input: fs::read_to_string(folder.join("input.yaml"))?,
        expected: read(&folder.join("expected.yaml")).ok(),
        old_crd: folder.join(text("old_crd")),
        new_crd: folder.join(text("new_crd")),
        to_version: (about["from_still_served"] == true).then(|| text("to").into()),
        needs_no_model: text("class") == "swap" || about["solved_by_rule"].is_string(),
    })
}
