//! `purser migrate`.

mod args;

use std::mem::ManuallyDrop;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use kube::{Client, Config, config::KubeConfigOptions};
use purser_migration::charts::{self, Chart};
use purser_migration::report::{Report, Verdict};
use purser_migration::{Crds, OldSide, Pass, Proposals, Style, Tree, Upgrade, live};
use purser_reconcile::Cluster;

pub use crate::args::Args;
use crate::args::Output;

/// An error is a wrong call or unreadable input.
pub async fn run(args: Args) -> Result<ExitCode> {
    let is_input = |path: &&std::path::PathBuf| *path == Path::new("-");
    let inputs = [&args.paths, &args.from_crds, &args.to_crds, &args.proposal, &args.values];
    ensure!(
        inputs.into_iter().flatten().filter(is_input).count() < 2,
        "standard input can be read once; give files for the others"
    );
    ensure!(
        !args.write || !args.paths.iter().any(|it| is_input(&it)),
        "--write cannot write to standard input; give files"
    );
    let report = ManuallyDrop::new(if args.live {
        live::audit(&connect(&args).await?, &upgrade(&args).await?).await?
    } else {
        migrate(&args).await?
    });
    let text = match args.output {
        Output::Text if args.live && report.verdict == Verdict::Unchanged => {
            format!(
                "No object of the cluster would lose a value or be rejected.\n{}",
                after_first_line(&report.render(Style::Text, usize::MAX))
            )
        }
        Output::Text => report.render(Style::Text, usize::MAX),
        Output::Markdown => report.render(Style::Markdown, usize::MAX),
        Output::Json => serde_json::to_string(&*report)? + "\n",
    };
    purser_stdout::write(text).context("cannot print the report")?;
    Ok(ExitCode::from(u8::from(report.verdict == Verdict::Refused)))
}

fn after_first_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

async fn migrate(args: &Args) -> Result<Report> {
    let (paths, allowed) = (args.paths.clone(), args.allow_path.clone());
    let walking = tokio::task::spawn_blocking(move || Tree::walk(Path::new(""), &paths, &allowed));
    let upgrade = upgrade(args).await;
    let tree = walking.await??;
    let pass = Pass {
        upgrade: upgrade?,
        proposals: Proposals::read(&args.proposal)?,
        refuses_drops: args.refuse_drops,
        is_gate: args.check,
        with_diffs: !args.check && args.output != Output::Markdown,
        omits_diffs_of_reshapes: args.output == Output::Text,
    };
    let (model, writes) = (args.model.model()?, args.write);
    let work = move || {
        let recovered = pass.recover(&tree)?;
        let mut planned = pass.plan(tree, model.as_ref())?;
        if writes {
            planned.write()?;
        }
        let report = Report { recovered, ..std::mem::take(&mut planned.report) };
        // The process is about to end, which frees this faster.
        std::mem::forget((planned, pass));
        Ok(report)
    };
    tokio::task::spawn_blocking(work).await?
}

async fn upgrade(args: &Args) -> Result<Upgrade> {
    let mut upgrade = Upgrade::new(args.to_version.clone());
    if let Some(base) = &args.base {
        let first = args.paths.first().and_then(|it| it.ancestors().find(|it| it.is_dir()));
        charts::add_bumps(&mut upgrade, first.unwrap_or(Path::new(".")), base, &args.api_versions)
            .await?;
    } else {
        let new = match &args.chart {
            Some(name) => {
                let [repository, version] = [&args.chart_repo, &args.chart_version]
                    .map(|it| it.clone().unwrap_or_default());
                let mut chart =
                    Chart { repository, name: name.clone(), version, ..Chart::default() };
                chart.assume_apis(&args.api_versions);
                chart.read_values(&args.values)?;
                chart.crds(false).await?
            }
            None => Crds::read(&args.to_crds)?,
        };
        if new.is_empty() && args.to_version.is_none() {
            bail!(
                "there is no CRD on the new side; if a value turns a chart's CRDs on, give it, or give --to-version GROUP/VERSION to fall back on the old CRDs"
            );
        }
        let old = if args.from_crds.is_empty() {
            live::installed(&connect(args).await?, &new, &upgrade).await?
        } else {
            Crds::read(&args.from_crds)?
        };
        if old.is_empty() {
            ensure!(
                args.from_crds.is_empty(),
                "--from-crds: there is no CRD in it; give the CRDs as they are installed"
            );
            upgrade.note(["the cluster has none of these CRDs, so no version is dropped".into()]);
        }
        upgrade.add(
            old,
            new,
            if args.from_crds.is_empty() { OldSide::Cluster } else { OldSide::Files },
        );
    }
    upgrade.check_to_version().context("--to-version")?;
    Ok(upgrade)
}

/// Finds the cluster as kubectl does.
async fn connect(args: &Args) -> Result<Cluster> {
    let options = KubeConfigOptions { context: args.context.clone(), ..Default::default() };
    let config = match args.context {
        None => Config::infer().await.map_err(anyhow::Error::from),
        Some(_) => Config::from_kubeconfig(&options).await.map_err(Into::into),
    };
    let config = config.map_err(|error| {
        anyhow::anyhow!("found no cluster; set KUBECONFIG, or give --from-crds ({error})")
    })?;
    Ok(Cluster::new(Client::try_from(config)?))
}
