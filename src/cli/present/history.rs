//! `inspect` and `logs`.

use std::{
    cell::RefCell,
    fmt,
    io::{self, Write},
    time::Duration,
};

use console::style;
use serde::Serialize;

use super::{ago, table::table, verdict};
use crate::{
    app::{Result, inspect, logs::Log},
    cli::{
        args::Format,
        output::{note, write_out},
    },
    model::{Outcome, SyncSummary, roughly},
    store::history::SyncEntry,
};

/// `succeeded in 2s`
pub(super) fn ending(sync: &SyncSummary) -> String {
    match (&sync.outcome, sync.duration().map(roughly)) {
        (None, _) => style("is running").cyan().to_string(),
        (Some(Outcome::Succeeded), Some(took)) => format!("{} in {took}", style("succeeded").green()),
        (Some(Outcome::Interrupted), _) | (_, None) => style("was interrupted").yellow().to_string(),
        (Some(outcome), Some(took)) => format!("{} after {took}", style(outcome.word()).red()),
    }
}

fn past_sync(SyncEntry { summary, work, before, after, .. }: &SyncEntry) -> String {
    let id = summary.id.simple().to_string().split_off(24);
    let mut lines = vec![format!("because {}", summary.cause)];
    lines.extend(summary.outcome.as_ref().and_then(Outcome::failure).map(str::to_owned));
    if let Some(work) = work.as_ref().filter(|work| work.stages.len() > 1) {
        let stages = work.stages.iter().map(|it| format!("{} {}", it.stage, roughly(Duration::from_millis(it.millis))));
        lines.push(format!("stages: {}", stages.collect::<Vec<_>>().join(", ")));
    }
    if let Some(work) = work.as_ref().filter(|work| work.rows_before.or(work.rows_after).is_some()) {
        let rows = |rows: Option<u64>| rows.map_or("-".to_owned(), |rows| rows.to_string());
        lines.push(format!("rows: {} -> {}", rows(work.rows_before), rows(work.rows_after)));
    }
    let (before, after) = (before.as_deref().unwrap_or_default(), after.as_deref().unwrap_or_default());
    for (at, condition) in if after.is_empty() { before } else { after }.iter().enumerate() {
        let states = [before, after].map(|all| all.get(at).map_or("-".to_owned(), |it| verdict(it.state).to_string()));
        lines.push(format!("{}: {}", condition.name, states.join(" -> ")));
    }
    let lines: String = lines.iter().map(|line| format!("  {line}\n")).collect();
    format!(
        "{} {:.0} ({}) `{}` {}\n{lines}\n",
        style(id).bold(),
        summary.started,
        ago(summary.started),
        summary.sync,
        ending(summary)
    )
}

pub fn inspect(report: &inspect::Report) -> String {
    let mut text: String = report.syncs.iter().map(past_sync).collect();
    if text.is_empty() {
        text = format!("The history holds no such sync of {}.\n\n", report.asset);
    }
    let rows = report.verdicts.iter().map(|entry| {
        [format!("{:.0}", entry.at), verdict(entry.to).to_string(), entry.reason.clone().unwrap_or_default()]
    });
    if report.verdicts.is_empty() { text } else { text + &table(["AT", "BECAME", "REASON"], rows) }
}

pub fn log(log: &Log, follow: bool, format: Format) -> Result<()> {
    if format == Format::Json {
        #[derive(Serialize)]
        struct WithOutput<'a> {
            #[serde(flatten)]
            log: &'a Log,
            output: &'a Streamed<'a>,
        }
        let output = &Streamed { log, follow, failure: RefCell::default() };
        return write_out(|out| {
            serde_json::to_writer(&mut *out, &WithOutput { log, output })?;
            output.failure.take().map_or_else(|| writeln!(out), Err)
        });
    }
    note(&match &log.sync {
        None => format!("{} has not been synced yet.", log.asset),
        Some(sync) => {
            let failure = sync.outcome.as_ref().and_then(Outcome::failure).filter(|_| log.file.is_none());
            let rest = match &log.running_on {
                Some(replica) => format!(" on {replica}; its output comes when it ends"),
                None if log.file.is_none() => " and left no output".to_owned(),
                None => String::new(),
            };
            let heading =
                format!("{}: `{}`, started {}, {}{rest}", log.asset, sync.sync, ago(sync.started), ending(sync));
            console::strip_ansi_codes(&heading).into_owned()
                + &failure.map_or(String::new(), |failure| format!(": {failure}"))
        }
    });
    write_out(|out| log.read(follow, |piece| out.write_all(piece).and_then(|()| out.flush())))
}

/// A log as one JSON string, without holding it in memory.
struct Streamed<'a> {
    log: &'a Log,
    follow: bool,
    failure: RefCell<Option<io::Error>>,
}

impl fmt::Display for Streamed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut decoder, mut written) = (encoding_rs::UTF_8.new_decoder_without_bom_handling(), Ok(()));
        let mut write = |piece: &[u8], is_last| {
            let mut text = String::with_capacity(3 * piece.len() + 16);
            _ = decoder.decode_to_string(piece, &mut text, is_last);
            written = f.write_str(&text);
            written.map_err(io::Error::other)
        };
        self.failure
            .replace(self.log.read(self.follow, |piece| write(piece, false)).and_then(|()| write(&[], true)).err());
        written
    }
}

impl Serialize for Streamed<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
