//! `purser completions`, and the answers to kubectl's questions about its plugin.

use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;

use crate::help;

/// What kubectl's completion is told in the last line.
const OR_FILES: &str = ":0";
const NO_FILES: &str = ":4";

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script.
    shell: Shell,
}

pub fn print(args: &Args) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut help::command(), "purser", &mut script);
    Ok(purser_stdout::write(script)?)
}

/// The last of `words` is the one being typed.
pub fn answer_kubectl(words: &[String]) -> anyhow::Result<()> {
    let (typed, before) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let mut root = help::command();
    root.build();
    let (choices, directive) = choices(&root, before, typed);
    let fitting = choices.into_iter().filter(|it| it.starts_with(typed));
    let lines = fitting.chain([directive.into()]).map(|it| it + "\n");
    Ok(purser_stdout::write(String::from_iter(lines))?)
}

fn choices(root: &Command, before: &[String], typed: &str) -> (Vec<String>, &'static str) {
    let (mut command, mut awaited) = (root, None::<&Arg>);
    for word in before {
        if awaited.take().is_none() {
            command = command.find_subcommand(word).unwrap_or(command);
            let is_word = |it: &&Arg| flags_of(it).any(|flag| flag == *word);
            awaited = command.get_arguments().find(is_word);
            awaited.take_if(|it| !it.get_action().takes_values());
        }
    }
    let described = |name: String, about: Option<&clap::builder::StyledStr>| {
        let about = about.map(ToString::to_string).unwrap_or_default();
        format!("{name}\t{}", about.lines().next().unwrap_or_default())
    };
    if awaited.is_none() && typed.starts_with('-') {
        let visible = command.get_arguments().filter(|it| !it.is_hide_set());
        let flags = visible.filter_map(|it| Some(described(flags_of(it).next()?, it.get_help())));
        return (flags.collect(), NO_FILES);
    }
    match awaited.or(command.get_positionals().next()) {
        Some(arg) if arg.get_long() == Some("context") => {
            (purser_coverage::context_names(), NO_FILES)
        }
        Some(arg) => {
            let values = arg.get_possible_values().into_iter().filter(|it| !it.is_hide_set());
            let directive = match arg.get_value_hint() {
                ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath => OR_FILES,
                _ => NO_FILES,
            };
            (values.map(|it| it.get_name().into()).collect(), directive)
        }
        None => {
            let visible = command.get_subcommands().filter(|it| !it.is_hide_set());
            (visible.map(|it| described(it.get_name().into(), it.get_about())).collect(), NO_FILES)
        }
    }
}

/// The long one first.
fn flags_of(arg: &Arg) -> impl Iterator<Item = String> {
    let long = arg.get_long().map(|it| format!("--{it}"));
    long.into_iter().chain(arg.get_short().map(|it| format!("-{it}")))
}
