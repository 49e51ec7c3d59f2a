//! One read-only `duckdb` process that answers queries one after another.

use std::{
    io::pipe,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe::Receiver,
};
use tokio_util::sync::CancellationToken;

use crate::{
    model::{Command, Connection, sql::ReadOnlyQuery},
    process::{Ending, Group, Launch},
    warehouse::{CANCEL_TIMEOUT, Failure, RowSink, Value, registry::DatabaseFile},
};

const LONGEST_MESSAGE: usize = 4_096;

/// How to start `duckdb` on one file.
pub struct Program {
    pub file: DatabaseFile,
    template: Command,
    dir: PathBuf,
    zone: [(&'static str, String); 1],
}

impl Program {
    pub fn new(connection: &Connection, file: DatabaseFile, project_dir: &Path) -> Self {
        let args = ["duckdb", "-no-init", "-batch", &file.path.to_string_lossy()].into_iter().collect();
        let zone = [("TZ", connection.timezone.name().to_owned())];
        Self { file, template: Command { args, env: connection.identity.clone() }, dir: project_dir.to_owned(), zone }
    }

    pub fn command(&self, more: &[&str]) -> Command {
        let mut command = self.template.clone();
        command.args = self.template.args.iter().chain(more.iter().copied()).collect();
        command
    }

    pub fn launch<'a>(&'a self, command: &'a Command) -> Launch<'a> {
        Launch { command, dir: &self.dir, variables: &self.zone }
    }
}

pub struct Shell {
    process: Group,
    /// Both stdout and stderr, so that an error comes in order with the rows and the marks.
    output: BufReader<Receiver>,
    /// Starts each line of Nagi's own, and no error message can guess it.
    mark: String,
}

pub enum Answer {
    /// The process can take another query.
    Complete(Result<(), Failure>),
    Broken(Result<(), Failure>),
}

impl Shell {
    pub async fn start(program: &Program, cancel: &CancellationToken) -> Result<Self, Failure> {
        let command = program.command(&["-readonly", "-list", "-noheader", "-separator", "|", "-nullvalue", "-"]);
        let mut reader = None;
        let streams = || {
            let (read_end, write_end) = pipe()?;
            reader = Some(Receiver::from_owned_fd(read_end.into())?);
            Ok([Stdio::piped(), write_end.try_clone()?.into(), write_end.into()])
        };
        let process = program.launch(&command).spawn(cancel, streams).await.map_err(|ending| failure(&ending, b""))?;
        let output = BufReader::new(reader.expect("a process that started has its pipe"));
        Ok(Self { process, output, mark: uuid::Uuid::now_v7().simple().to_string().split_off(20) })
    }

    /// Each row comes as its types and then its values in hex, which no value can disturb and no
    /// version of the program prints differently.
    pub async fn ask(&mut self, query: &ReadOnlyQuery, sink: RowSink<'_>) -> Answer {
        let (mark, query) = (&self.mark, query.as_str());
        let text = format!(
            "select '{mark}', hex(typeof(columns(*))), hex(cast(columns(*) as varchar)) from (\n{query}\n);\n.print {mark}\n"
        );
        if let Some(input) = &mut self.process.leader.stdin {
            // If it has exited, its output says why.
            _ = input.write_all(text.as_bytes()).await;
        }
        let (mut line, mut said) = (Vec::new(), Vec::new());
        while let Ok(1..) = self.output.read_until(b'\n', &mut line).await {
            match line.trim_ascii_end().strip_prefix(mark.as_bytes()) {
                Some([]) if is_error(&said) => return Answer::Complete(Err(failure(&Ending::Exited(1), &said))),
                Some([]) => return Answer::Complete(Ok(())),
                Some([b'|', cells @ ..]) if sink(row(cells)).is_break() => return Answer::Broken(Ok(())),
                Some([b'|', ..]) => {}
                _ => said.extend(line.iter().take(LONGEST_MESSAGE.saturating_sub(said.len()))),
            }
            line.clear();
        }
        Answer::Broken(Err(failure(&self.process.leader.wait().await.into(), &said)))
    }

    /// Returns once it has let go of the file.
    pub async fn close(mut self, politely: bool) {
        self.process.leader.stdin.take();
        if !politely || tokio::time::timeout(CANCEL_TIMEOUT, self.process.leader.wait()).await.is_err() {
            self.process.kill().await;
        }
    }
}

fn row(cells: &[u8]) -> Vec<Value> {
    let text = |cell| hex::decode(cell).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let cells: Vec<Option<String>> = cells.split(|&byte| byte == b'|').map(text).collect();
    let (types, values) = cells.split_at(cells.len() / 2);
    let value = |(kind, text): (&Option<String>, &Option<String>)| {
        let (Some(kind), Some(text)) = (kind.as_deref(), text.clone()) else { return Value::Null };
        match kind {
            "BOOLEAN" => Value::Bool(text == "true"),
            "VARCHAR" => Value::Text(text),
            _ if kind.ends_with(']') => Value::Other(text),
            _ if kind == "DATE" || kind.starts_with("TIMESTAMP") => Value::Time(text),
            "FLOAT" | "DOUBLE" => Value::Number(text),
            _ if kind.ends_with("INT") || kind.ends_with("INTEGER") || kind.starts_with("DECIMAL") => {
                Value::Number(text)
            }
            _ => Value::Other(text),
        }
    };
    types.iter().zip(values).map(value).collect()
}

/// A warning may be printed beside a good result.
fn is_error(said: &[u8]) -> bool {
    String::from_utf8_lossy(said).contains("Error")
}

pub fn is_locked(said: &[u8]) -> bool {
    String::from_utf8_lossy(said).contains("Could not set lock on file")
}

pub fn failure(ending: &Ending, said: &[u8]) -> Failure {
    let text = String::from_utf8_lossy(said);
    // What follows the message is a guess at a name, and Nagi's wrapping of the query.
    let message = text.split("\nDid you mean").flat_map(|text| text.split("\nLINE ")).next().unwrap_or_default().trim();
    let is_missing = ["Catalog Error: Table with name", "Catalog Error: Schema with name"]
        .iter()
        .any(|start| message.starts_with(start));
    match ending {
        Ending::GaveUp(gave_up) => (*gave_up).into(),
        Ending::CouldNotRun(reason) => Failure::Other(format!(
            "`duckdb` cannot start: {reason}; install it from duckdb.org/install, or with `pip install duckdb-cli`"
        )),
        Ending::Exited(_) if is_locked(said) => {
            Failure::Other(format!("another program has the database locked: {message}"))
        }
        Ending::Exited(_) if is_missing && message.contains("does not exist") => Failure::Missing(message.to_owned()),
        Ending::Exited(_) if !message.is_empty() => Failure::other(message),
        _ => Failure::Other(ending.describe("duckdb", Duration::ZERO, said)),
    }
}
