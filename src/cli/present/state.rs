//! `status`, `why`, `evaluate` and the summary of `serve --once`.

use std::{collections::BTreeMap, time::Duration};

use console::style;
use jiff::Timestamp;

use super::{ago, coloured, history::ending, table::table, verdict, whole};
use crate::{
    app::{
        evaluate::AssetEvaluation,
        serve::Summary,
        status::{self, AssetStatus, Suspender},
        why,
    },
    model::{
        State, Verdict, between, roughly,
        text::{count, one_line},
    },
};

/// A path with more Assets than this is shown by its ends.
const LONGEST_PATH: usize = 9;

fn state(asset: &AssetStatus) -> String {
    match asset.suspended.as_ref().map(|suspended| suspended.by) {
        Some(Suspender::Person) => format!("{}, {}", coloured(asset.state), style("halted").magenta()),
        Some(Suspender::Guardrail) => format!("{}, {}", coloured(asset.state), style("suspended").red()),
        None => coloured(asset.state).to_string(),
    }
}

fn warnings(asset: &AssetStatus) -> impl Iterator<Item = String> {
    let conditions =
        asset.evaluation.iter().flat_map(|evaluation| &evaluation.conditions).filter(|it| it.status.warning);
    conditions.map(|it| format!("warning: {}: {}", it.condition_name, it.status.reason.as_deref().unwrap_or_default()))
}

/// What is wrong, why it waits, and what else is worth knowing.
fn remarks(asset: &AssetStatus) -> Vec<String> {
    let own = asset.reason.clone().filter(|_| asset.state != State::Blocked);
    let halt = asset.suspended.as_ref().filter(|it| it.by == Suspender::Person && asset.waiting.is_none());
    let halt = halt.and_then(|halt| halt.reason.as_ref()).map(|reason| format!("halted by a person: {reason}"));
    let mut remarks: Vec<String> = own.into_iter().chain(asset.waiting.clone()).collect();
    if asset.state == State::Syncing {
        remarks = vec![remarks.into_iter().rev().collect::<Vec<_>>().join(" ")];
    }
    remarks.into_iter().chain(halt).chain(warnings(asset)).collect()
}

/// Causes come before their effects.
fn rank(asset: &AssetStatus) -> (u8, bool, bool) {
    let rank = match asset.state {
        State::Error => 0,
        State::Drifted => 1,
        State::Stale => 2,
        State::Blocked => 3,
        State::Syncing => 4,
        State::Unknown => 5,
        State::Ready => 6,
    };
    (rank, asset.suspended.is_none(), warnings(asset).next().is_none())
}

fn data_age(asset: &AssetStatus) -> Option<String> {
    let data = asset.data.as_ref()?;
    let limit = roughly(Duration::from_secs_f64(data.max_age_seconds));
    Some(format!("{} / {limit}", whole(between(data.newest, Timestamp::now()))))
}

fn troubled_first(assets: &[AssetStatus]) -> (Vec<&AssetStatus>, String) {
    let mut assets: Vec<&AssetStatus> = assets.iter().collect();
    assets.sort_by_cached_key(|asset| rank(asset));
    let rows = assets.iter().map(|asset| {
        let next = asset.next_evaluation.map(|next| format!("in {}", whole(between(Timestamp::now(), next))));
        let remarks = remarks(asset).join("; ");
        let version = asset
            .version
            .as_ref()
            .filter(|_| remarks.is_empty())
            .map(|it| style(format!("version {}", one_line(it, 20))).dim());
        [
            asset.asset.to_string(),
            state(asset),
            asset.since.map(ago).unwrap_or_default(),
            data_age(asset).unwrap_or_default(),
            next.unwrap_or_default(),
            asset.replica.clone().unwrap_or_default(),
            version.map_or(remarks, |version| version.to_string()),
        ]
    });
    let table = table(["ASSET", "STATE", "SINCE", "AGE / MAX", "NEXT", "REPLICA", "REASON"], rows);
    (assets, table)
}

fn problems(problems: &[String]) -> String {
    problems.iter().map(|problem| format!("{} {problem}\n", style("problem:").red().bold())).collect()
}

pub fn status(report: &status::Report) -> String {
    let (assets, table) = troubled_first(&report.assets);
    let Some(worst) = assets.first() else { return "The project has no Assets.".to_owned() };
    let mut counts: BTreeMap<State, usize> = BTreeMap::new();
    assets.iter().for_each(|asset| *counts.entry(asset.state).or_default() += 1);
    let counts: Vec<String> = counts.iter().map(|(state, number)| format!("{number} {state}")).collect();
    let replicas: Vec<String> = report.replicas.iter().map(|it| format!("{} holds {}", it.name, it.assets)).collect();
    let daemon = match report.daemon {
        _ if !replicas.is_empty() => format!("{}: {}", count(replicas.len(), "replica"), replicas.join(", ")),
        Some(pid) => format!("The daemon is running (pid {pid})"),
        None => "No daemon is running".to_owned(),
    };
    let next = if worst.state == State::Ready { String::new() } else { format!("Next: nagi why {}", worst.asset) };
    format!("{}{table}\n\n{}. {daemon}.\n{next}", problems(&report.problems), counts.join(", "))
}

fn paragraph(asset: &AssetStatus) -> String {
    let since = asset.since.map_or(String::new(), |since| format!(" (since {})", ago(since)));
    let mut lines = remarks(asset);
    lines.extend(data_age(asset).map(|age| format!("data age / maxAge: {age}")));
    lines.extend(asset.version.as_ref().map(|version| format!("version: {version}")));
    lines.extend(asset.replica.as_ref().map(|replica| format!("held by: {replica}")));
    let last_sync = asset.last_sync.as_ref().filter(|sync| sync.outcome.is_some());
    lines.extend(last_sync.map(|sync| {
        format!(
            "last sync: `{}` {}, {}; it ran because {}",
            sync.sync,
            ending(sync),
            ago(sync.ended.unwrap_or(sync.started)),
            sync.cause
        )
    }));
    let lines: String = lines.iter().map(|line| format!("  {line}\n")).collect();
    format!("{} is {}{since}\n{lines}", style(&asset.asset).bold(), state(asset))
}

pub fn why(report: &why::Report) -> String {
    let mut text = problems(&report.problems) + &paragraph(&report.status);
    if let Some(origin) = report.last_change.as_ref().filter(|_| report.status.last_sync.is_none()) {
        text += &format!("  last change: {origin}, {}\n", ago(origin.at));
    }
    if let Some(root) = &report.root_cause {
        let mut path: Vec<String> = report.path.iter().rev().map(ToString::to_string).collect();
        if path.len() > LONGEST_PATH {
            let middle = LONGEST_PATH / 2..path.len() - LONGEST_PATH / 2;
            path.splice(middle.clone(), [format!("({} more)", middle.len())]);
        }
        text += &format!("  {}\n\nRoot cause: {}", path.join(" -> "), paragraph(root));
    }
    let files: Vec<&str> = report.files.iter().map(|file| &**file).collect();
    text += &format!("  declared in {}\n", one_line(&files.join(", "), 600));
    for (key, value) in &report.annotations {
        text += &format!("  {}\n", one_line(&format!("{key}: {value}"), 300));
    }
    // The step to take now is the last line.
    text.push('\n');
    for (at, step) in report.next.iter().enumerate().rev() {
        text += &format!(
            "{}, {}:\n  {}\n",
            if at == 0 { "Next" } else { "Later" },
            step.purpose,
            style(&step.command).bold()
        );
    }
    text
}

pub fn evaluations(results: &[AssetEvaluation]) -> String {
    let mut results: Vec<&AssetEvaluation> = results.iter().collect();
    results.sort_by_key(|result| result.ready);
    let rows = results.iter().flat_map(|result| {
        let name = || result.asset_name.to_string();
        let conditions = result.conditions.iter().map(move |condition| {
            let state = if condition.status.warning {
                style("warning").yellow().to_string()
            } else {
                verdict(condition.status.state).to_string()
            };
            [name(), condition.condition_name.to_string(), state, condition.status.reason.clone().unwrap_or_default()]
        });
        let bare = result
            .conditions
            .is_empty()
            .then(|| [name(), "-".to_owned(), verdict(Verdict::Ready).to_string(), String::new()]);
        conditions.chain(bare)
    });
    let ready = results.iter().filter(|result| result.ready).count();
    format!(
        "{}\n\n{ready} of {} Ready.",
        table(["ASSET", "CONDITION", "STATE", "REASON"], rows),
        count(results.len(), "Asset")
    )
}

pub fn summary(summary: &Summary) -> String {
    let Summary { assets, ready, synced, failed, seconds, not_ready } = summary;
    let took = roughly(Duration::from_secs_f64(*seconds));
    let totals = format!("{ready} of {} Ready in {took}: {synced} synced, {failed} failed.", count(*assets, "Asset"));
    let (troubled, table) = troubled_first(not_ready);
    troubled.first().map_or(totals.clone(), |worst| format!("\n{table}\n\n{totals}\nNext: nagi why {}", worst.asset))
}
