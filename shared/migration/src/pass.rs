//! One pass over a tree: all of it is migrated, or nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use purser_yaml::Encoding;

use crate::{
    Proposals, Tree, Unusable, Upgrade,
    files::File,
    journal::{self, Edit},
    model::Model,
    render::counted,
    report::{self, Check, FileReport, Outcome, Report, Skipped, Verdict},
    scan::{Found, Scan},
};

/// For the deepest nesting in the deepest embedding, unoptimised.
const WORKER_STACK: usize = 64 << 20;

#[derive(Default)]
pub struct Pass {
    pub upgrade: Upgrade,
    pub proposals: Proposals,
    pub refuses_drops: bool,
    /// Any declaration refuses the pass, and no file is touched.
    pub is_gate: bool,
    pub with_diffs: bool,
    /// For a report that shows the files' diffs in their place.
    pub omits_diffs_of_reshapes: bool,
}

/// A report, and the edits that it stands for.
pub struct Planned {
    pub report: Report,
    edits: Vec<Edit>,
}

impl Planned {
    /// Does nothing unless the verdict is `migrated`.
    pub fn write(&mut self) -> Result<(), Unusable> {
        if self.report.verdict == Verdict::Migrated {
            journal::write(&self.edits)?;
            self.report.written = true;
        }
        Ok(())
    }
}

struct Examined<'a> {
    file: &'a File,
    found: Found,
    /// Kept only if it has a declaration.
    before: Option<(Encoding, String)>,
    after: Option<String>,
    diff: String,
}

impl Pass {
    /// Undoes a write that was cut short, unless this is the gate.
    pub fn recover(&self, tree: &Tree) -> Result<Vec<String>, Unusable> {
        tree.journals.iter().filter(|_| !self.is_gate).map(|path| journal::recover(path)).collect()
    }

    /// Writes nothing. It blocks, so call it outside of an async task.
    pub fn plan(&self, tree: Tree, model: Option<&Model>) -> Result<Planned, Unusable> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut files =
            in_threads(cores, &tree.files, |file| Ok(self.examine(file, file.read()?, None)))?;
        let mut report = Report {
            skipped: tree.skipped,
            unchecked: self.upgrade.unchecked.clone(),
            ..Report::default()
        };
        let why_unasked = match self.model_for(&files, model) {
            Err(why) => why,
            Ok(model) => {
                for examined in files
                    .iter_mut()
                    .filter(|it| it.found.documents.iter().any(|it| it.awaits_model))
                {
                    let texts = Vec::from_iter(examined.before.take());
                    let again = in_threads(1, &texts, |text| {
                        Ok(self.examine(examined.file, text.clone(), Some(model)))
                    })?;
                    again.into_iter().for_each(|again| *examined = again);
                }
                report.model_calls = model.calls();
                String::new()
            }
        };
        let mut edits = Vec::with_capacity(files.len());
        report.documents.reserve(files.iter().map(|it| it.found.documents.len()).sum());
        for Examined { file, found, before, after, diff } in files {
            report.documents.extend(found.documents);
            report.skipped.extend(found.skipped);
            report.unchecked.extend(found.unchecked);
            report.reasons.extend(found.refusals);
            if let Some(((encoding, before), after)) = before.zip(after) {
                report.files.push(FileReport { path: file.name.clone(), diff });
                edits.extend(file.path.clone().map(|path| Edit {
                    path,
                    before: encoding.encode(before),
                    after: encoding.encode(after),
                }));
            }
        }
        for document in report.documents.iter_mut().filter(|it| it.awaits_model) {
            document
                .refuse(Check::Proposal, format!("no rule gives its new shape, and {why_unasked}"));
        }
        self.conclude(&mut report, self.is_gate && !tree.journals.is_empty());
        Ok(Planned { report, edits })
    }

    fn examine<'a>(
        &self,
        file: &'a File,
        (encoding, text): (Encoding, String),
        model: Option<&Model>,
    ) -> Examined<'a> {
        let scan = |text: &str, model| {
            let mut scan = Scan {
                pass: self,
                model,
                file: &file.name,
                omits_diffs: self.omits_diffs_of_reshapes && file.protection.is_none(),
                found: Found::default(),
                room: 0,
            };
            (scan.file(text, file.is_patch), scan.found)
        };
        if file.is_template {
            let mention = if self.upgrade.seems_declared_in(&text) {
                ", and it has a dropped version"
            } else {
                ""
            };
            let reason = format!("it is a template, such as Helm's, which is left alone{mention}");
            let skipped = vec![Skipped {
                file: file.name.clone(),
                line: 1,
                reason,
                needs_a_person: false,
                is_template: true,
            }];
            return Examined {
                file,
                found: Found { skipped, ..Found::default() },
                before: None,
                after: None,
                diff: String::new(),
            };
        }
        let (mut after, mut found) = scan(&text, model);
        if let Some(why) = file.protection {
            after = None;
            for document in &mut found.documents {
                document.awaits_model = false;
                document.refuse(Check::File, why);
            }
        }
        let is_settled = found.refusals.is_empty()
            && found.documents.iter().all(|it| it.outcome != Outcome::Refused);
        let mentions_one = |after: &&String| {
            found
                .documents
                .iter()
                .map(|it| &it.from)
                .collect::<std::collections::BTreeSet<_>>()
                .iter()
                .any(|from| after.contains(*from))
        };
        if after
            .as_ref()
            .filter(|_| is_settled)
            .filter(mentions_one)
            .is_some_and(|after| !scan(after, None).1.documents.is_empty())
        {
            found.refusals.push(format!(
                "{}: a dropped version would remain in it; change it by hand",
                file.name
            ));
        }
        let [old, new] =
            ["a", "b"].map(|side| format!("{side}/{}", file.name.trim_start_matches('/')));
        let diff = after
            .as_ref()
            .filter(|_| self.with_diffs)
            .map(|after| report::diff(&text, after, [&old, &new]))
            .unwrap_or_default();
        // Most files have one, and a vector starts with room for four.
        found.documents.shrink_to_fit();
        let before = (after.is_some() || !found.documents.is_empty()).then_some((encoding, text));
        Examined { file, found, before, after, diff }
    }

    /// A model is asked only if its answers could still make the pass succeed.
    fn model_for<'a>(
        &self,
        files: &[Examined],
        model: Option<&'a Model>,
    ) -> Result<&'a Model, String> {
        let documents = || files.iter().flat_map(|it| &it.found.documents);
        let waiting = documents().filter(|it| it.awaits_model).count();
        let is_lost = files.iter().any(|it| !it.found.refusals.is_empty())
            || documents().filter(|it| it.outcome == Outcome::Refused).count() > waiting;
        match model {
            _ if self.is_gate => Err("the gate asks no model".into()),
            None => {
                Err("no model is set up; reshape it by hand, or give a proposal or a model".into())
            }
            Some(_) if is_lost => {
                Err("the model is not asked while something else refuses the pass".into())
            }
            Some(model) if waiting > model.max_documents() => Err(format!(
                "{waiting} documents need the model, which may be asked about {}; migrate fewer paths at a time",
                model.max_documents()
            )),
            Some(model) => Ok(model),
        }
    }

    fn conclude(&self, report: &mut Report, has_unfinished_write: bool) {
        report.kinds = self
            .upgrade
            .changes()
            .into_iter()
            .filter(|it| !it.dropped.is_empty())
            .map(|it| it.report())
            .collect();
        let refused = report.documents.iter().filter(|it| it.outcome == Outcome::Refused).count();
        if refused > 0 {
            report.reasons.push(format!("{} cannot be migrated", counted(refused, "declaration")));
        }
        let unused = self.proposals.unused();
        if report.documents.is_empty() {
            report.unchecked.extend(unused)
        } else {
            report.reasons.extend(unused)
        }
        let declared =
            report.documents.len() + report.skipped.iter().filter(|it| it.needs_a_person).count();
        if self.is_gate && declared > 0 {
            report
                .reasons
                .push(format!("a dropped version is declared in {}", counted(declared, "place")));
        }
        let is_broken = |it: &Skipped| it.needs_a_person && !it.is_template;
        if report.reasons.is_empty()
            && report.files.is_empty()
            && report.skipped.iter().any(is_broken)
        {
            report.reasons.push(
                "a dropped version seems to be declared in YAML that does not parse; mend it"
                    .into(),
            );
        }
        if has_unfinished_write {
            report.reasons.push(
                "a write was cut short; run purser migrate without --check to undo it".into(),
            );
        }
        report.verdict = match (report.reasons.is_empty(), report.files.is_empty()) {
            (false, _) => Verdict::Refused,
            (true, false) => Verdict::Migrated,
            (true, true) => Verdict::Unchanged,
        };
    }
}

/// The results, in the order of the items.
fn in_threads<'a, T: Sync, R: Send>(
    threads: usize,
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R, Unusable> + Sync,
) -> Result<Vec<R>, Unusable> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .map_while(|index| Some((index, items.get(index)?)));
        Vec::from_iter(taken.map(|(index, item)| (index, work(item))))
    };
    let mut results = std::thread::scope(|scope| {
        let start =
            |_| std::thread::Builder::new().stack_size(WORKER_STACK).spawn_scoped(scope, worker);
        let ends = Vec::from_iter((0..threads).map(start))
            .into_iter()
            .map(|thread| thread.ok()?.join().ok());
        ends.collect::<Option<Vec<_>>>().map(|all| Vec::from_iter(all.into_iter().flatten()))
    })
    .ok_or_else(|| Unusable("a worker thread failed; nothing is written".into()))?;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
