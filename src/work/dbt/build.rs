//! `dbt build` for the Assets of one batch.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
    sync::Arc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::run::{NodeResult, RunFolder};
use crate::{
    model::{Asset, Check, DbtNode, Name, Outcome, Period, text::one_line},
    process::{
        Ending, GaveUp, Launch, Tenure,
        dbt::{Complaints, LogLine},
        run_logged,
    },
    store::{AssetLock, SyncLog},
    work::sync::{execution_variables, is_shutting_down},
};

const READ_EVERY: Duration = Duration::from_millis(250);

pub struct Build<'a> {
    /// Upstreams first, each with the id of its own sync. Never empty.
    pub members: &'a [(Arc<Asset>, Uuid)],
    pub id: Uuid,
    pub state_dir: &'a Path,
    pub draining: &'a CancellationToken,
    pub tenure: &'a Tenure,
}

#[derive(Clone, Default)]
pub struct Built {
    /// `None` if dbt skipped it.
    pub outcome: Option<Outcome>,
    pub took: Option<Duration>,
    pub log_bytes: u64,
}

fn node(asset: &Asset) -> &DbtNode {
    asset.owed_entry().and_then(|entry| asset.dbt_node(entry)).expect("only Assets that dbt builds are in a batch")
}

impl Build<'_> {
    /// `locks` opens each member's lock.
    pub async fn run<L: Iterator<Item = io::Result<AssetLock>>>(&self, locks: impl Fn() -> L) -> Vec<Built> {
        self.try_run(locks).await.unwrap_or_else(|error| {
            let outcome = Some(Outcome::Failed(format!("`dbt` cannot start: {error}")));
            vec![Built { outcome, ..Built::default() }; self.members.len()]
        })
    }

    async fn try_run<L: Iterator<Item = io::Result<AssetLock>>>(
        &self,
        locks: impl Fn() -> L,
    ) -> io::Result<Vec<Built>> {
        let first = &self.members[0].0;
        let (project, each) =
            (&node(first).project, first.owed_entry().and_then(|entry| first.on_drift[entry].sync.as_ref()));
        let folder = RunFolder::new(project)?;
        let output = SyncLog::create_at(folder.path().join("output"))?;
        locks().try_for_each(|lock| lock?.note_starting(&output))?;
        // `buildable` takes the tests whose tables are all built by then, which are those that Nagi puts on these Assets.
        let select = ["--indirect-selection=buildable", "--no-fail-fast", "--select"]
            .map(str::to_owned)
            .into_iter()
            .chain(self.selectors());
        let command = project.command("build", folder.path(), select);
        let launch = Launch { command: &command, dir: &project.dir, variables: &execution_variables(self.id) };
        // Each Asset brings the time that it would have had alone.
        let timeout = *Period::new(
            each.map_or(Duration::MAX, |sync| sync.steps[0].timeout.saturating_mul(self.members.len() as u32)),
        );
        let note =
            |mark: crate::process::ProcessMark| locks().flatten().for_each(|lock| lock.note_running(mark.clone()));
        let run = run_logged(&launch, timeout, self.tenure, &output.file, note);
        tokio::pin!(run);
        let mut logs = Logs::new(self, File::open(&output.path)?);
        let ending = loop {
            let ending = tokio::time::timeout(READ_EVERY, &mut run).await;
            logs.read_on(ending.is_ok());
            if let Ok(ending) = ending {
                break ending;
            }
        };

        let results = folder.results();
        let said = logs.complaints.last();
        let without_result = match ending {
            Ending::GaveUp(GaveUp::Cancelled) => Outcome::Interrupted,
            Ending::Signalled(_) if is_shutting_down(self.draining).await => Outcome::Interrupted,
            Ending::GaveUp(GaveUp::TimedOut) => Outcome::TimedOut(ending.describe("dbt", timeout, b"")),
            // A selector that matches nothing is no error to dbt.
            Ending::Exited(0) => Outcome::Failed("dbt did not build it; has it been renamed or disabled?".to_owned()),
            _ => Outcome::Failed(
                one_line(&format!("{}: {said}", ending.describe("dbt", timeout, b"")), 600)
                    .trim_end_matches(':')
                    .to_owned(),
            ),
        };
        let ran_to_the_end = matches!(ending, Ending::Exited(_));
        let mut built: Vec<Built> = Vec::new();
        let mut troubled: HashSet<&Name> = HashSet::new();
        let some_test_failed =
            results.values().any(|result| result.unique_id.starts_with("test.") && result.has_failed());
        for (at, (asset, _)) in self.members.iter().enumerate() {
            let result =
                results.get(&node(asset).unique_id).filter(|result| ran_to_the_end || result.status == "success");
            let is_below_trouble = asset.upstreams.iter().any(|upstream| troubled.contains(upstream));
            let outcome = match result {
                Some(result) if result.has_failed() => Some(Outcome::Failed(reason(result))),
                Some(result) if result.status != "skipped" => Some(Outcome::Succeeded),
                Some(_) => match own_failure(asset, &results) {
                    Some(reason) if !is_below_trouble => Some(Outcome::Failed(reason)),
                    None if !(is_below_trouble || some_test_failed && self.has_member_above(asset)) => {
                        Some(Outcome::Failed(one_line(&format!("dbt skipped it: {said}"), 600)))
                    }
                    _ => None,
                },
                None => Some(without_result.clone()),
            };
            troubled.extend((outcome != Some(Outcome::Succeeded)).then_some(&asset.name));
            if let (None, Some(reason)) = (result, without_result.failure()) {
                logs.write(at, &format!("{reason}\n"));
            }
            let took = result.and_then(|result| Duration::try_from_secs_f64(result.execution_time?).ok());
            built.push(Built { outcome, took, log_bytes: logs.bytes[at] });
        }
        Ok(built)
    }

    fn has_member_above(&self, asset: &Asset) -> bool {
        self.members.iter().any(|(other, _)| asset.upstreams.binary_search(&other.name).is_ok())
    }

    /// dbt looks at every node for each selector, so a whole cone goes as one `selector+`.
    fn selectors(&self) -> Vec<String> {
        let parents =
            |asset: &'_ Asset| asset.generated.iter().flat_map(|it| it.ordered_after.clone()).collect::<Vec<Name>>();
        let (mut whole_children, mut is_whole): (HashMap<Name, usize>, HashSet<&Name>) = Default::default();
        for (asset, _) in self.members.iter().rev() {
            let node = node(asset);
            // An intersection cannot take a `+`.
            if whole_children.get(&asset.name).copied().unwrap_or(0) == node.children && !node.selector.contains(',') {
                is_whole.insert(&asset.name);
                parents(asset).into_iter().for_each(|parent| *whole_children.entry(parent).or_default() += 1);
            }
        }
        let tops = self
            .members
            .iter()
            .map(|(asset, _)| asset)
            .filter(|asset| !parents(asset).iter().any(|parent| is_whole.contains(parent)));
        tops.map(|asset| format!("{}{}", node(asset).selector, if is_whole.contains(&asset.name) { "+" } else { "" }))
            .collect()
    }
}

/// dbt's own message, which names the model.
fn reason(result: &NodeResult) -> String {
    one_line(result.message.as_deref().unwrap_or(&result.status), 600)
}

/// dbt skips a model whose unit test fails, and that is the model's failure.
fn own_failure(asset: &Asset, results: &HashMap<String, NodeResult>) -> Option<String> {
    let prefix =
        format!("unit_test.{}.", node(asset).unique_id.split('.').skip(1).take(2).collect::<Vec<_>>().join("."));
    let failed = results.values().find(|result| result.has_failed() && result.unique_id.starts_with(&prefix))?;
    Some(format!("its unit test {} failed: {}", &failed.unique_id[prefix.len()..], reason(failed)))
}

/// Deals dbt's output out to the logs of the Assets that it is about.
struct Logs<'a> {
    build: &'a Build<'a>,
    output: BufReader<File>,
    partial: Vec<u8>,
    by_id: HashMap<&'a str, usize>,
    by_test_name: HashMap<&'a str, usize>,
    complaints: Complaints,
    bytes: Vec<u64>,
}

impl<'a> Logs<'a> {
    fn new(build: &'a Build<'a>, output: File) -> Self {
        let members = || build.members.iter().map(|(asset, _)| asset).enumerate();
        let tests = members().flat_map(|(at, asset)| {
            let tests = asset
                .conditions
                .iter()
                .filter(|condition| matches!(condition.check, Check::Test(_) | Check::DbtTest(_)));
            tests.map(move |test| (&*test.name, at))
        });
        Self {
            build,
            output: BufReader::new(output),
            partial: Vec::new(),
            by_id: members().map(|(at, asset)| (node(asset).unique_id.as_str(), at)).collect(),
            by_test_name: tests.collect(),
            complaints: Complaints::default(),
            bytes: vec![0; build.members.len()],
        }
    }

    fn read_on(&mut self, is_last: bool) {
        let mut texts: HashMap<usize, String> = HashMap::new();
        while self.output.read_until(b'\n', &mut self.partial).is_ok_and(|length| length > 0)
            && (is_last || self.partial.ends_with(b"\n"))
        {
            let line = LogLine::parse(&std::mem::take(&mut self.partial));
            self.complaints.note(&line);
            let about = line
                .node
                .as_deref()
                .and_then(|id| self.by_id.get(id).or_else(|| self.by_test_name.get(id.split('.').nth(2)?)));
            // What is about the whole run goes to the first Asset.
            if !line.text.trim().is_empty() && (about.is_some() || line.node.is_none()) {
                texts.entry(about.copied().unwrap_or(0)).or_default().extend([&line.text, "\n"]);
            }
        }
        texts.into_iter().for_each(|(at, text)| self.write(at, &text));
    }

    fn write(&mut self, at: usize, text: &str) {
        let (asset, id) = &self.build.members[at];
        if SyncLog::append(self.build.state_dir, &asset.name, *id, text).is_ok() {
            self.bytes[at] += text.len() as u64;
        }
    }
}
