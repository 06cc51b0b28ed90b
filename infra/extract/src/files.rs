//! Objects from files.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;

use purser_manifests::{File, Found, files_at, text_at};
use serde_json::Value;

use crate::{Args, profiles::Profile, report::Report};

pub(crate) fn extract(args: &Args, profiles: &[Profile], report: &mut Report) {
    let kinds = Vec::from_iter(profiles.iter().map(|it| it.kind.kind.as_str()));
    for path in &args.paths {
        let is_folder = path.is_dir();
        for file in files_at(path) {
            match file.and_then(|file| read(&file, &kinds, is_folder)) {
                Ok((file, objects)) => extract_from(&file, objects, args, profiles, report),
                Err(problem) => report.unusable(problem),
            }
        }
    }
    let wanted = BTreeSet::from_iter(profiles.iter().map(|it| it.kind.to_string()));
    report.note_if_silent(format!(
        "no object is of the kind {}",
        Vec::from_iter(wanted).join(" or ")
    ));
}

fn read(path: &Path, kinds: &[&str], is_one_of_many: bool) -> Result<(File, Vec<Found>), String> {
    let mut file = File::read(path)?;
    let objects = file.objects_among(kinds, is_one_of_many)?;
    let is_object = |found: &Found| !text_at(&found.value, "/kind").is_empty();
    // An empty list is an answer. Nothing at all, or kubectl's table, is a mistake.
    if !is_one_of_many && !objects.iter().any(is_object) && !file.mentions("items") {
        let fix = "give the output of `kubectl get -o yaml` or `-o json`";
        return Err(format!("{}: it holds no Kubernetes object; {fix}", file.name));
    }
    Ok((file, objects))
}

fn extract_from(
    file: &File,
    objects: Vec<Found>,
    args: &Args,
    profiles: &[Profile],
    report: &mut Report,
) {
    let lines = OnceCell::new();
    for mut found in objects {
        let place = |found: &Found, field: &str| {
            format!("{}:{}", file.name, lines.get_or_init(|| file.lines()).of_field(found, field))
        };
        let readers = match readers_of(&found.value, profiles) {
            Ok(readers) => readers,
            Err((field, fix)) => {
                report.finding(format!("{}: {field}: {fix}", place(&found, field)));
                continue;
            }
        };
        if let Some(namespace) = &args.namespace
            && text_at(&found.value, "/metadata/namespace").is_empty()
            && let Some(Value::Object(metadata)) = found.value.get_mut("metadata")
        {
            metadata.insert("namespace".into(), namespace.as_str().into());
        }
        for profile in readers {
            match profile.row(found.value.clone()) {
                Ok(item) => report.row(&item),
                Err(cause) => {
                    report.finding(format!("{}: {cause}", place(&found, "metadata.name")))
                }
            }
        }
    }
}

/// The Profiles of an object's kind, or the field that keeps them from it and the fix.
fn readers_of<'a>(
    object: &Value,
    profiles: &'a [Profile],
) -> Result<Vec<&'a Profile>, (&'static str, String)> {
    let (api_version, kind) = (text_at(object, "/apiVersion"), text_at(object, "/kind"));
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    // Another group may have a kind of the same name.
    let is_near = |it: &&Profile| {
        it.kind.kind.eq_ignore_ascii_case(kind.trim())
            && (it.kind.group == group || group.is_empty() && api_version != "v1")
    };
    let (readers, others): (Vec<_>, Vec<_>) = profiles
        .iter()
        .filter(is_near)
        .partition(|it| it.kind.kind == kind && it.kind.api_version() == api_version);
    let is_odd =
        |pointer| object.pointer(pointer).is_some_and(|it| !it.is_string() && !it.is_null());
    match (readers.is_empty(), others.first()) {
        (true, None) => Ok(readers),
        (true, Some(other)) if other.kind.kind != kind => {
            Err(("kind", format!("the Profile reads {}; spell the two alike", other.kind.kind)))
        }
        (true, Some(other)) => {
            let fix = format!(
                "the Profile reads {}; give the object in that version, or change targetGVK",
                other.kind
            );
            Err(("apiVersion", fix))
        }
        _ if text_at(object, "/metadata/name").is_empty() => Err((
            "metadata.name",
            format!("give the {kind} a name, in quotes if it looks like a number"),
        )),
        _ if is_odd("/metadata/namespace") => {
            Err(("metadata.namespace", "give text, in quotes".into()))
        }
        _ => Ok(readers),
    }
}
