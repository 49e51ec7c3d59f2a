//! Against the same commands with no daemon and, if `NAGI_PEER` names its program, against the public Nagi.

use std::{
    collections::BTreeMap,
    fs,
    process::{Command, Stdio},
};

use crate::{
    measure::{self, median, resident_mb, seconds, setting, until_idle, wait},
    projects::{self, AT_ONCE, BUILT, Graph, built, chains, layers},
    support::{Daemon, Project},
};

fn nagi(program: &str, project: &Project, args: &str) -> Command {
    // The public Nagi does not make its own state folder.
    fs::create_dir_all(project.path(".nagi")).unwrap();
    let mut command = project.isolate(Command::new(program));
    command.args(args.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// With the seconds from the first sync to the last.
fn converge(program: &str, graph: &Graph) -> (Daemon, Project, f64) {
    let project = projects::write(graph, BUILT, false);
    let mut daemon = Daemon(nagi(program, &project, "serve").spawn().unwrap());
    wait(250, || {
        assert_eq!(daemon.0.try_wait().unwrap(), None, "{program} has exited");
        built(&project) == graph.len()
    });
    until_idle(&daemon);
    let files = fs::read_dir(project.path("ok")).unwrap();
    let times: Vec<_> = files.map(|file| file.unwrap().metadata().unwrap().modified().unwrap()).collect();
    let span = times.iter().max().unwrap().duration_since(*times.iter().min().unwrap()).unwrap();
    (daemon, project, span.as_secs_f64())
}

fn figures(program: &str) -> Vec<(&'static str, f64)> {
    let floor = |project: &Project, script: &str| seconds(|| drop(project.shell(script).exits(0)));
    let project = projects::write(&layers(10_000, 20, 1..=3), BUILT, false);
    let compile = measure::command(nagi(program, &project, "compile -y")).0;
    let status = measure::command(nagi(program, &project, "status --output json")).0;
    let (_, project, chain) = converge(program, &chains(500, 500));
    let chain_floor = floor(&project, "exec sh -c 'for i in $(seq 499); do touch $i; /usr/bin/test -f $i; done'");
    let (_, project, fan) =
        converge(program, &(0..=3_000).map(|asset| Vec::from_iter((asset > 0).then_some(0))).collect());
    let each = format!("seq 3000 | xargs -P {AT_ONCE} -I N");
    let fan_floor = floor(&project, &format!("{each} touch N; {each} test -f N"));
    let (daemon, _project, many) = converge(program, &chains(10_000, 100));
    vec![
        ("A chain of 500, ms for each hop", chain / 499.0 * 1e3),
        ("A chain of 500, times the floor", chain / chain_floor),
        ("One Asset with 3,000 below it, s", fan),
        ("One Asset with 3,000 below it, times the floor", fan / fan_floor),
        ("100 chains of 100, s from nothing to Ready", many),
        ("100 chains of 100, resident MB after that", resident_mb(&daemon)),
        ("10,000 Assets, s to compile", compile),
        ("10,000 Assets, s for status with no daemon", status),
    ]
}

pub fn run() {
    let programs: Vec<String> =
        [env!("CARGO_BIN_EXE_nagi").to_owned()].into_iter().chain(setting("NAGI_PEER")).collect();
    let mut table: BTreeMap<(usize, &str), Vec<Vec<f64>>> = BTreeMap::new();
    for _ in 0..setting("NAGI_RUNS").unwrap_or(3) {
        for (column, program) in programs.iter().enumerate() {
            for (row, (name, figure)) in figures(program).into_iter().enumerate() {
                table.entry((row, name)).or_insert(vec![Vec::new(); programs.len()])[column].push(figure);
            }
        }
    }
    for ((_, name), columns) in table {
        println!(
            "{name:50}{}",
            columns.into_iter().map(|samples| format!("{:10.3}", median(samples))).collect::<String>()
        );
    }
}
