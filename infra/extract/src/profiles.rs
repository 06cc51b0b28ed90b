//! The Profiles in the given file, checked as a cluster would check them.

use kube::{CustomResourceExt, core::ObjectMeta};
use purser_events::{Gvk, ObjectKey, row::Item};
use purser_extractor::Recipe;
use purser_inventory_api::{KollectProfile, KollectProfileSpec};
use purser_manifests::{File, schema, text_at};
use purser_reconcile::Refusal;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Args, report::Report};

const KINDS: [&str; 2] = ["KollectProfile", "KollectClusterProfile"];
const API_VERSION: &str = "kollect.dev/v1alpha1";

pub(crate) struct Profile {
    pub kind: Gvk,
    name: String,
    namespace: Option<String>,
    recipe: Recipe,
}

/// Those that are accepted. If there are none, the report says why.
pub(crate) fn read(args: &Args, report: &mut Report) -> Vec<Profile> {
    let read = File::read(&args.profile).and_then(|mut file| {
        let mut found = file.objects(&KINDS)?;
        found.retain(|it| KINDS.contains(&text_at(&it.value, "/kind")));
        match found.is_empty() {
            true => Err(format!(
                "{}: it holds no KollectProfile; give --profile a file that does",
                file.name
            )),
            false => Ok((file, found)),
        }
    });
    let Ok((file, found)) = read.inspect_err(|problem| report.unusable(problem)) else {
        return Vec::new();
    };
    let (mut profiles, mut lines) = (Vec::new(), None);
    for mut found in found {
        let compiled = Profile::compile(&mut found.value, args);
        let [kind, name] = ["/kind", "/metadata/name"].map(|it| text_at(&found.value, it));
        for refusal in compiled.map(|it| profiles.push(it)).err().unwrap_or_default() {
            let line = lines.get_or_insert_with(|| file.lines()).of_field(&found, &refusal.field);
            report.finding(format!("{}:{line}: {kind} {name}: {refusal}", file.name));
        }
    }
    profiles
}

impl Profile {
    fn compile(object: &mut Value, args: &Args) -> Result<Self, Vec<Refusal>> {
        let misfits = misfits(object);
        if !misfits.is_empty() {
            return Err(misfits);
        }
        Self::compile_fitting(object, args).map_err(|refusal| vec![refusal])
    }

    fn compile_fitting(object: &Value, args: &Args) -> Result<Self, Refusal> {
        let meta: ObjectMeta = decode(object, "metadata")?;
        let spec: KollectProfileSpec = decode(object, "spec")?;
        let mut extraction = spec.extraction(&meta)?;
        extraction.scrub_keys.extend_from_slice(&args.scrub_keys);
        Ok(Self {
            kind: spec.target_gvk.to_gvk(),
            name: meta
                .name
                .ok_or_else(|| Refusal::new("metadata.name", "it is required; set it"))?,
            namespace: meta.namespace.filter(|it| !it.is_empty()),
            recipe: Recipe::compile(&extraction)
                .map_err(|it| Refusal::new("spec", it.to_string()))?,
        })
    }

    /// The Profile stands in for the Target. One with no namespace takes the object's.
    pub(crate) fn row(&self, object: Value) -> Result<Item, String> {
        let [namespace, name, uid] = ["/metadata/namespace", "/metadata/name", "/metadata/uid"]
            .map(|it| text_at(&object, it).to_owned());
        let attributes = self.recipe.apply(object).map_err(|cause| {
            let key = ObjectKey::new(self.kind.clone(), &namespace, &name);
            format!("{key}: Profile {}: {cause}", self.name)
        })?;
        let Gvk { group, version, kind } = self.kind.clone();
        Ok(Item {
            target_namespace: self.namespace.clone().unwrap_or_else(|| namespace.clone()),
            target_name: self.name.clone(),
            namespace,
            name,
            group,
            version,
            kind,
            uid,
            attributes,
        })
    }
}

/// Against the CRD, so that a misspelt field is not passed over.
fn misfits(object: &mut Value) -> Vec<Refusal> {
    let mut found = Vec::new();
    if text_at(object, "/apiVersion") != API_VERSION {
        found.push(("apiVersion".into(), format!("give {API_VERSION}")));
    }
    found.extend(schema::object_misfits(object, &KollectProfile::crd()));
    found.into_iter().map(|(field, problem)| Refusal::new(field, problem)).collect()
}

fn decode<T: DeserializeOwned>(object: &Value, section: &str) -> Result<T, Refusal> {
    let value = object
        .get(section)
        .filter(|it| !it.is_null())
        .ok_or_else(|| Refusal::new(section, "it is required; set it"))?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = format!("{section}.{}", error.path());
        let problem = format!("{}; put text in quotes", error.inner());
        Refusal::new(field.trim_end_matches('.'), problem)
    })
}
