//! `purser crds`.

use clap::ValueEnum;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// YAML documents, or one JSON List.
    #[arg(long, short, value_enum, default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn print(args: &Args) -> anyhow::Result<()> {
    let crds = [purser_backup_api::crds(), purser_inventory_api::crds()].concat();
    let text = match args.output {
        Format::Json => {
            format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": crds}))
        }
        Format::Yaml => {
            let documents =
                crds.iter().map(|crd| serde_saphyr::to_string(crd).map(|it| format!("---\n{it}")));
            documents.collect::<Result<_, _>>()?
        }
    };
    Ok(purser_stdout::write(text)?)
}
