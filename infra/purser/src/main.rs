//! The `purser` command.

mod completions;
mod crds;
mod functions;
mod help;
mod hosted;
mod inventory;
mod left_out;
mod logging;
mod process;
mod run;
mod tracing_export;

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{FromArgMatches, Parser, Subcommand};

/// Reading manifests and objects is mostly small allocations, at which glibc is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A wrong call or unreadable input. 1 is for findings and refusals.
const WRONG_CALL: u8 = 2;

/// Backups, inventory and CRD migration for Kubernetes, on one event bus.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  purser coverage
  purser restore app -n shop --to-pvc data --dry-run
  purser check manifests/

Each command's --help has more. Exit 0: success. 1: a finding or a refusal. 2: a wrong call or unreadable input."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the watcher and all functions in one process, or those named.
    ///
    /// The cluster is found as kubectl finds it: KUBECONFIG, ~/.kube/config, or the pod's account.
    #[command(
        after_help = "Examples:\n  purser run\n  purser run watcher extractor --nats-url nats://nats:4222"
    )]
    Run(Box<run::Args>),
    /// Feed the functions that run on other hosts, and answer triggers.
    #[command(after_help = "Example:
  purser relay --host extractor=http://extractor.purser-system.svc --host sink-writers=lambda:purser-sink-writers")]
    Relay(Box<run::Args>),
    /// Run one function behind HTTP, as Knative expects.
    #[command(after_help = "Example:\n  PURSER_RELAY_TOKEN=… purser serve sink-writers")]
    Serve(Box<hosted::Serve>),
    /// Run one function on AWS Lambda. A binary that is named `bootstrap` does this by itself.
    #[command(after_help = "Example:\n  purser lambda sink-writers")]
    Lambda(Box<hosted::Function>),
    /// Show the lag, the failures and the last activity of each function and sink.
    #[command(after_help = "Examples:
  purser status
  purser status --nats-url nats://nats:4222 --output json

Exit 0: all is well. 1: a sink fails, there are dead letters, or a function is stalled or missed.")]
    Status(purser_oncall::status::Args),
    /// Show what led to an object and what came of it, as a timeline.
    #[command(after_help = "Example:\n  purser explain snapshot/db-1 -n shop")]
    Explain(purser_oncall::explain::Args),
    /// Show what each function would do with past events. Give it the settings of `purser run`.
    #[command(after_help = "Examples:
  purser replay --since 1h --function mover-launcher
  purser replay --object snapshot/shop/db-1 --save fault.json
  purser replay --from fault.json")]
    Replay(Box<Replay>),
    /// Look at the events that failed for good, and retry or drop them.
    #[command(after_help = "Examples:
  purser dead-letters list
  purser dead-letters show 7
  purser dead-letters retry 7
  purser dead-letters drop --all --function extractor")]
    DeadLetters(purser_oncall::dead_letters::Args),
    /// Show which volumes are backed up, verified and mirrored, worst first.
    #[command(after_help = "Examples:
  purser coverage
  purser coverage --context prod --context edge --max-age 26h --max-verify-age 8d
  purser coverage --output html > coverage.html

A claim that needs no backup gets the annotation purser.dev/unprotected, with the reason.

Exit 0: no volume is past a limit, or none was given. 1: one is. 2: a wrong call, or a context could not be read.")]
    Coverage(purser_coverage::Args),
    /// Print the CustomResourceDefinitions.
    #[command(after_help = "Example:\n  purser crds | kubectl apply --server-side -f -")]
    Crds(crds::Args),
    /// Check manifests as the API server and the webhook would, with no cluster.
    #[command(after_help = "Examples:
  purser check manifests/
  kustomize build apps/shop | purser check -
  purser check apps/ --previous ../main/apps/

Exit 0: no problem. 1: a cluster would refuse something. 2: a wrong call or unreadable input.")]
    Check(purser_check::Args),
    /// Print the rows that a Profile gives, for objects in files or in the current cluster.
    #[command(after_help = "Examples:
  kubectl get pods -o yaml | purser extract --profile profile.yaml -
  purser extract --profile profile.yaml manifests/
  purser extract --profile profile.yaml -A

Exit 0: every object gave a row. 1: some did not, or a Profile is refused. 2: a wrong call or unreadable input.")]
    Extract(purser_extract::Args),
    /// Move manifests off the CRD versions that an upgrade drops, without losing a value.
    #[command(after_help = "Examples:
  purser migrate --from-crds old/ --to-crds new/ --write apps/
  purser migrate --base origin/main --check .
  purser migrate --live --chart oci://ghcr.io/example/chart --chart-version 2.0.0

Exit 0: nothing to do, or all migrated. 1: refused, and nothing written. 2: a wrong call or unreadable input.")]
    Migrate(Box<purser_migrate::Args>),
    #[command(flatten)]
    Rescue(purser_rescue::Command),
    #[command(flatten)]
    Install(purser_install::Command),
    /// Print the script with which a shell completes commands and flags.
    #[command(after_help = "Examples:
  source <(purser completions bash)
  purser completions zsh > ~/.zfunc/_purser
  purser completions fish > ~/.config/fish/completions/purser.fish")]
    Completions(completions::Args),
    /// Do the work of a mover Job. The Job's environment says what that is.
    #[command(hide = true)]
    Mover,
}

#[derive(clap::Args)]
struct Replay {
    #[command(flatten)]
    args: purser_oncall::replay::Args,
    #[command(flatten)]
    settings: functions::Planning,
}

/// Lambda runs `bootstrap` with no arguments, and gives it the function's handler in a variable.
fn arguments() -> Vec<OsString> {
    let mut arguments = Vec::from_iter(std::env::args_os());
    if matches!(arguments.as_slice(), [only] if Path::new(only).ends_with("bootstrap")) {
        let handler =
            std::env::var_os("_HANDLER").filter(|_| std::env::var_os("PURSER_FUNCTION").is_none());
        arguments.extend(["lambda".into()].into_iter().chain(handler));
    }
    arguments
}

fn main() -> ExitCode {
    let arguments = arguments();
    let program = arguments.first().and_then(|it| Path::new(it).file_stem()?.to_str());
    let result = match program {
        Some("kubectl_complete-purser") => {
            let words = arguments.iter().skip(1).map(|it| it.to_string_lossy().into_owned());
            completions::answer_kubectl(&Vec::from_iter(words)).map(|()| ExitCode::SUCCESS)
        }
        Some("kubectl-purser") => execute(parse(help::plugin(), &arguments)),
        _ => execute(parse(help::command(), &arguments)),
    };
    result.unwrap_or_else(|error| {
        eprintln!("purser: {error:#}");
        ExitCode::from(WRONG_CALL)
    })
}

fn parse(grammar: clap::Command, arguments: &[OsString]) -> Command {
    let parsed = Cli::from_arg_matches_mut(&mut grammar.get_matches_from(arguments));
    parsed.unwrap_or_else(|error| error.exit()).command
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Completions(args) => completions::print(&args).map(|()| ExitCode::SUCCESS),
        Command::Crds(args) => crds::print(&args).map(|()| ExitCode::SUCCESS),
        Command::Check(args) => Ok(purser_check::run(&args)),
        Command::Extract(args) => block_on(purser_extract::run(&args)),
        Command::Migrate(args) => block_on(purser_migrate::run(*args)),
        Command::Run(args) => serve(async { run::run(*args).await.map(|()| ExitCode::SUCCESS) }),
        Command::Relay(args) => {
            serve(async { run::relay(*args).await.map(|()| ExitCode::SUCCESS) })
        }
        Command::Serve(args) => {
            serve(async { hosted::serve(*args).await.map(|()| ExitCode::SUCCESS) })
        }
        Command::Lambda(args) => {
            serve(async { hosted::lambda(*args).await.map(|()| ExitCode::SUCCESS) })
        }
        Command::Status(args) => block_on(purser_oncall::status::run(&args)),
        Command::Explain(args) => block_on(purser_oncall::explain::run(&args)),
        Command::Replay(it) => {
            block_on(purser_oncall::replay::run(&it.args, it.settings, process::cluster()))
        }
        Command::DeadLetters(args) => block_on(purser_oncall::dead_letters::run(&args)),
        Command::Rescue(command) => block_on(async { Ok(purser_rescue::run(command).await) }),
        Command::Coverage(args) => block_on(purser_coverage::run(&args)),
        Command::Install(command) => block_on(purser_install::run(command, process::cluster())),
        Command::Mover => serve(async { Ok(purser_mover::run().await) }),
    }
}

fn serve(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    logging::start()?;
    block_on(work)
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no cmake")]
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Unoptimised, a reconciler's futures need more than the usual 2 MiB. Unused pages cost nothing.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(8 << 20)
        .build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs on a blocking thread must not delay the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
