//! Throwaway projects, and the real `nagi` working on them.

pub mod bucket;
pub mod mock;

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Project {
    folder: Arc<tempfile::TempDir>,
    pub env: Vec<(String, String)>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("stdout: {}\nstderr: {}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert!(
            self.code == 1 && self.stderr.contains(words),
            "exit {}, and no `{words}` in: {}",
            self.code,
            self.stderr
        );
    }
}

/// Killed when it is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// As a terminal does.
    pub fn ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.0), Signal::INT).unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        until("the daemon exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code(), Some(0));
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() && Arc::strong_count(&self.folder) == 1 {
            let log = self.read("daemon.log");
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(6_000))..]);
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

pub fn sh(script: &str) -> Value {
    json!(["sh", "-c", script])
}

pub fn step(script: &str) -> Value {
    json!({"type": "Command", "args": sh(script)})
}

/// `base`, with the keys of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

impl Project {
    pub fn new() -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap().into(), env: Vec::new() };
        fs::create_dir(project.path("resources")).unwrap();
        project
    }

    /// A copy of a project in examples/, without whatever running it there has left.
    pub fn example(name: &str) -> Self {
        let (project, from) = (Self::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name));
        let is_left_over = |name: &str| {
            [".nagi", "target", "logs"].contains(&name) || name.contains(".db") || name.contains(".duckdb")
        };
        let entries = walkdir::WalkDir::new(&from)
            .into_iter()
            .filter_entry(|it| !is_left_over(&it.file_name().to_string_lossy()));
        for entry in entries.flatten().filter(|entry| entry.file_type().is_file()) {
            project.write(entry.path().strip_prefix(&from).unwrap().to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
        project
    }

    /// The same files, as a machine with another home folder sees them.
    pub fn on(&self, machine: &str) -> Self {
        let mut there = Self { folder: self.folder.clone(), env: self.env.clone() };
        there.set_env("HOME", self.path(machine).display());
        there
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.to_owned(), value.to_string()));
    }

    /// In one step, since a daemon may be looking.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(".draft"), content).unwrap();
        fs::rename(self.path(".draft"), self.path(name)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).trim().to_owned()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn remove(&self, name: &str) {
        _ = fs::remove_file(self.path(name));
    }

    pub fn configure(&self, settings: Value) {
        self.write("nagi.yaml", settings.to_string());
    }

    pub fn declare(&self, kind: &str, name: &str, spec: Value) {
        let document =
            json!({"apiVersion": "nagi.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.write(&format!("resources/{kind}-{name}.yaml"), document.to_string());
    }

    /// An Asset with one condition and, unless it is null, a sync.
    pub fn watch(&self, name: &str, spec: Value, condition: Value, sync: Value) {
        self.declare("Conditions", name, json!([with(json!({"name": "ok"}), condition)]));
        if !sync.is_null() {
            self.declare("Sync", name, sync.clone());
        }
        self.declare(
            "Asset",
            name,
            with(json!({"onDrift": [{"conditions": name, "sync": (!sync.is_null()).then_some(name)}]}), spec),
        );
    }

    /// An Asset that is Ready while `NAME.ok` exists. Its sync notes its start, waits while `NAME.hold`
    /// exists, fails if `NAME.fail` does, and else copies what its upstreams held (for a root,
    /// `NAME.input`) to `NAME.data`.
    pub fn asset(&self, name: &str, upstreams: &[&str]) {
        self.asset_with(name, upstreams, json!({}));
    }

    pub fn asset_with(&self, name: &str, upstreams: &[&str], spec: Value) {
        let inputs: String = upstreams.iter().map(|upstream| format!(" {upstream}.data")).collect();
        let script = format!(
            "read=$(cat {name}.input{inputs} 2>/dev/null | sort -u); echo {name} >> starts; echo building {name}
             flock -n {name}.busy sh -c 'while [ -e {name}.hold ]; do sleep 0.02; done' || touch doubled
             if [ -e {name}.fail ]; then echo no space left >&2; exit 7; fi
             echo \"$read\" > {name}.new; mv {name}.new {name}.data; touch {name}.ok; echo {name} >> ends"
        );
        let check = json!({"type": "Command", "run": ["test", "-e", format!("{name}.ok")], "interval": upstreams.is_empty().then_some("100ms")});
        self.watch(name, with(json!({"upstreams": upstreams}), spec), check, json!({"run": step(&script)}));
    }

    /// `a`, `b` and `c`, each reading the one before.
    pub fn chain() -> Self {
        let project = Self::new();
        project.asset("a", &[]);
        project.asset("b", &["a"]);
        project.asset("c", &["b"]);
        project
    }

    pub fn drift(&self, name: &str, input: &str) {
        self.write(&format!("{name}.input"), format!("{input}\n"));
        self.remove(&format!("{name}.ok"));
    }

    /// The Assets whose syncs have started, in order.
    pub fn starts(&self) -> String {
        self.read("starts").replace('\n', " ")
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nagi"));
        command.args(shlex::split(args).unwrap());
        self.isolate(command)
    }

    /// Runs it in the project, with none of the variables that would change what Nagi does.
    pub fn isolate(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.folder.path())
            .envs(self.env.iter().cloned());
        command
    }

    pub fn run(&self, args: &str) -> Ran {
        finish(self.command(args))
    }

    /// Runs a shell script in which `$NAGI` is the binary.
    pub fn shell(&self, script: &str) -> Ran {
        let mut shell = self.isolate(Command::new("bash"));
        shell.args(["-c", script]).env("NAGI", env!("CARGO_BIN_EXE_nagi"));
        finish(shell)
    }

    /// Its output goes to `daemon.log`.
    pub fn spawn(&self, args: &str) -> Daemon {
        let log = fs::File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        Daemon(self.command(args).stdout(log.try_clone().unwrap()).stderr(log).process_group(0).spawn().unwrap())
    }

    /// Returns once it answers.
    pub fn serve(&self, flags: &str) -> Daemon {
        let mut daemon = self.spawn(&format!("serve {flags}"));
        until("the daemon answers", || {
            assert!(daemon.0.try_wait().unwrap().is_none(), "{}", self.read("daemon.log"));
            self.run("serve tree").code == 0
        });
        daemon
    }

    #[track_caller]
    pub fn status(&self, asset: &str) -> Value {
        self.run(&format!("status --select {asset}")).json()["assets"][0].take()
    }

    #[track_caller]
    pub fn until_state(&self, asset: &str, state: &str) {
        until(&format!("{asset} is {state}"), || self.status(asset)["state"] == state);
    }

    #[track_caller]
    pub fn until_ready(&self) {
        // Twice, since a sync's end and the change that it makes are two steps.
        let all_ready = || {
            self.run("status").json()["assets"]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it["state"] == "ready" && it["waiting"].is_null())
        };
        until("every Asset is ready", || all_ready() && all_ready());
    }

    #[track_caller]
    pub fn until_file(&self, name: &str, holds: &str) {
        until(&format!("{name} holds `{holds}`"), || self.has(name) && self.read(name).contains(holds));
    }

    /// The state and the reason of the Asset's first condition, freshly evaluated.
    #[track_caller]
    pub fn verdict(&self, asset: &str) -> (String, String) {
        let results = self.run(&format!("evaluate --select {asset}")).json();
        let text = |key: &str| results[0]["conditions"][0]["status"][key].as_str().unwrap_or_default().to_owned();
        (text("state"), text("reason"))
    }

    /// Every file that holds `text`.
    pub fn files_holding(&self, text: &str) -> Vec<PathBuf> {
        let files =
            walkdir::WalkDir::new(self.folder.path()).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        files
            .map(|entry| entry.into_path())
            .filter(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text))
            .collect()
    }

    /// Runs statements on a SQLite file, and gives the first value of the last row.
    pub fn sqlite(&self, file: &str, statements: &str) -> String {
        self.try_sqlite(file, statements).unwrap().pop().and_then(|mut row| row.remove(0)).unwrap_or_default()
    }

    pub fn try_sqlite(&self, file: &str, statements: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        use sqlx::{ConnectOptions, Connection, Row};
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.path(file)).create_if_missing(true);
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut connection = options.connect().await.unwrap();
            let rows = sqlx::raw_sql(sqlx::AssertSqlSafe(statements)).fetch_all(&mut connection).await;
            connection.close().await.unwrap();
            let cells = |row: &sqlx::sqlite::SqliteRow| (0..row.len()).map(|at| row.get_unchecked(at)).collect();
            rows.map(|rows| rows.iter().map(cells).collect()).map_err(|error| error.to_string())
        })
    }
}

fn finish(mut command: Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
