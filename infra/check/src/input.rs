//! The objects of our groups in the given files, and the namespaces beside them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Namespace;
use purser_admission::Object;
use purser_manifests::{File, Found, Lines, files_at, text_at};
use purser_reconcile::Refusal;

use crate::report::Report;
use crate::shape::{self, GROUPS};

#[derive(Default)]
pub(crate) struct Input {
    /// Lines are only looked up for a finding.
    files: Vec<(File, OnceCell<Lines>)>,
    pub manifests: Vec<Manifest>,
    pub namespaces: BTreeMap<String, Namespace>,
}

pub(crate) struct Manifest {
    file: usize,
    pub found: Found,
    /// Such as `Repository shop/main`.
    pub title: String,
    /// `None` for an inventory kind.
    pub object: Result<Option<Object>, Vec<Refusal>>,
}

impl Input {
    pub(crate) fn read(paths: &[PathBuf], namespace: &str, report: &mut Report) -> Self {
        let mut input = Self::default();
        for path in paths {
            let is_folder = path.is_dir();
            for file in files_at(path) {
                let read = file.and_then(|file| input.add(&file, namespace, is_folder));
                report.unreadable.extend(read.err());
            }
        }
        input
    }

    fn add(&mut self, path: &Path, namespace: &str, is_one_of_many: bool) -> Result<(), String> {
        let mut file = File::read(path)?;
        let objects = file.objects_among(&GROUPS, is_one_of_many)?;
        if objects.is_empty() && path == Path::new("-") {
            return Err(format!(
                "{}: it holds no object; did the command before it fail?",
                file.name
            ));
        }
        let earlier = self.manifests.len();
        for mut found in objects {
            let (version, kind) =
                (text_at(&found.value, "/apiVersion"), text_at(&found.value, "/kind"));
            if (version, kind) == ("v1", "Namespace") {
                self.add_namespace(found);
            } else if shape::is_meant_for_us(version, kind) {
                let (title, object) = shape::check(&mut found.value, namespace);
                self.manifests.push(Manifest { file: self.files.len(), found, title, object });
            }
        }
        if self.manifests.len() > earlier {
            self.files.push((file, OnceCell::new()));
        }
        Ok(())
    }

    fn add_namespace(&mut self, found: Found) {
        let Ok(mut namespace) = serde_json::from_value::<Namespace>(found.value) else { return };
        let name = namespace.metadata.name.clone().unwrap_or_default();
        // As the API server does.
        namespace
            .metadata
            .labels
            .get_or_insert_default()
            .insert("kubernetes.io/metadata.name".into(), name.clone());
        namespace.status.get_or_insert_default().phase.get_or_insert_with(|| "Active".into());
        self.namespaces.insert(name, namespace);
    }

    /// The name of the file, and the line.
    pub(crate) fn locate(&self, manifest: &Manifest, field: &str) -> (String, u64) {
        let Some((file, lines)) = self.files.get(manifest.file) else { return Default::default() };
        (file.name.clone(), lines.get_or_init(|| file.lines()).of_field(&manifest.found, field))
    }
}
