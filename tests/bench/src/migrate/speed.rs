//! Migrating 10,000 manifests, against kubeconform validating them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cases::{Case, read};

const MANIFESTS: usize = 10_000;
const ROUNDS: usize = 7;

pub fn run(purser: &Path, cases: &[Case]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let sorts = prepare(folder, cases)?;
    let migrate = |tree: &str, flags: &[&str]| {
        let mut command = Command::new(purser);
        command
            .args(["migrate", "--from-crds", "old", "--to-crds", "new", tree])
            .args(flags)
            .current_dir(folder);
        command
            .env_remove("PURSER_MODEL_PROVIDER")
            .env_remove("PURSER_MODEL")
            .env_remove("PURSER_MODEL_URL");
        command
    };
    // kubeconform gets the migrated manifests, so that both judge the same documents by the same schemas.
    let writing = timed(&mut migrate("migrated", &["--write"]), &format!("in {MANIFESTS} files"))?;
    let mut kubeconform = Command::new("kubeconform");
    kubeconform
        .args([
            "-strict",
            "-summary",
            "-schema-location",
            "schemas/{{.ResourceKind}}_{{.ResourceAPIVersion}}.json",
            "migrated",
        ])
        .current_dir(folder);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ours = timed(&mut migrate("apps", &[]), &format!("in {MANIFESTS} files"))?;
        let theirs = timed(&mut kubeconform, &format!("Valid: {MANIFESTS},"))?;
        rounds.push((ours.div_duration_f64(theirs), ours, theirs));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, ours, theirs) = rounds[ROUNDS / 2];
    println!("{MANIFESTS} manifests of {sorts} kinds, the median of {ROUNDS} rounds:");
    println!(
        "  purser migrate, with its diff  {ours:.2?}\n  kubeconform                    {theirs:.2?}"
    );
    println!(
        "  ratio {ratio:.2} (from {:.2} to {:.2}); the target is 0.5",
        rounds[0].0,
        rounds[ROUNDS - 1].0
    );
    println!("  once with --write              {writing:.2?}");
    Ok(())
}

/// Writes the first case of each kind that needs no model, over and over. Returns how many kinds.
fn prepare(folder: &Path, cases: &[Case]) -> Result<usize> {
    let mut by_kind = BTreeMap::new();
    for name in ["old", "new", "schemas"] {
        fs::create_dir(folder.join(name))?;
    }
    for case in cases.iter().filter(|it| it.needs_no_model && it.to_version.is_none()) {
        let crd = read(&case.new_crd)?;
        let kind =
            crd["spec"]["names"]["kind"].as_str().context("a CRD without a kind")?.to_lowercase();
        if by_kind.contains_key(&kind) {
            continue;
        }
        fs::copy(&case.old_crd, folder.join(format!("old/{kind}.yaml")))?;
        fs::copy(&case.new_crd, folder.join(format!("new/{kind}.yaml")))?;
        for version in crd["spec"]["versions"].as_array().into_iter().flatten() {
            let name =
                format!("schemas/{kind}_{}.json", version["name"].as_str().unwrap_or_default());
            fs::write(folder.join(name), version["schema"]["openAPIV3Schema"].to_string())?;
        }
        by_kind.insert(kind, &case.input);
    }
    for tree in ["apps", "migrated"] {
        for (n, input) in by_kind.values().cycle().take(MANIFESTS).enumerate() {
            let team = folder.join(format!("{tree}/team-{}", n / 100));
            fs::create_dir_all(&team)?;
            fs::write(
                team.join(format!("{n}.yaml")),
                input.replacen("  name: ", &format!("  generateName: n{n}\n  name: "), 1),
            )?;
        }
    }
    Ok(by_kind.len())
}

fn timed(command: &mut Command, must_say: &str) -> Result<Duration> {
    let start = Instant::now();
    let output = command.output().with_context(|| format!("{command:?}"))?;
    let took = start.elapsed();
    let [said, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(
        output.status.success() && said.contains(must_say),
        "{command:?}: {said:.2000}{complaint}"
    );
    Ok(took)
}
