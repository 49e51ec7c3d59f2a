//! Every command and HTTP path on graphs of several shapes and sizes. `NAGI_SHAPE` picks one shape.

use std::{
    fs,
    io::Read,
    sync::atomic::{AtomicUsize, Ordering},
};

use crate::{
    measure::{self, resident_mb, seconds, setting, until_idle, wait},
    projects::{self, FRESH, Graph, chains, layers},
    support::Project,
};

const SIZES: [usize; 3] = [10, 10_000, 100_000];
/// A figure that is short enough to be noisy is the best of this many.
const TRIES: usize = 3;
type Shape = fn(usize) -> Graph;
const SHAPES: [(&str, Shape); 6] = [
    ("layers", |size| layers(size, 20, 1..=3)),
    ("chain", |size| chains(size, size)),
    // The last Asset reads half of the others, and the rest read the first.
    ("fan", |size| {
        let upstreams =
            |asset| if asset == size - 1 { (0..size / 2).collect() } else { Vec::from_iter((asset > 0).then_some(0)) };
        (0..size).map(upstreams).collect()
    }),
    ("apart", |size| chains(size, 1)),
    ("mesh", |size| layers(size, 20, 20..=20)),
    ("one-file", |size| layers(size, 20, 1..=3)),
];

/// Seconds, and MB where they can be told.
type Figures = Vec<(String, f64, f64)>;

fn best(mut run: impl FnMut() -> (f64, f64)) -> (f64, f64) {
    let first = run();
    (1..TRIES).take_while(|_| first.0 < 3.0).map(|_| run()).fold(first, |a, b| (a.0.min(b.0), a.1.min(b.1)))
}

fn time_commands(project: &Project, last: &str, prefix: &str, more: &[&str], figures: &mut Figures) {
    let shared = [
        "status",
        "status --output text",
        "why LAST",
        "plan --changed a0",
        "ls",
        "graph",
        "graph --format dot",
        "inspect LAST",
        "logs LAST",
        "sync --dry-run",
        "status --select +LAST",
        "evaluate",
        "trigger LAST",
        "serve halt",
        "serve resume",
    ];
    for command in shared.iter().chain(more) {
        let (time, memory) = best(|| measure::command(project.command(&command.replace("LAST", last))));
        figures.push((format!("{prefix}{command}"), time, memory));
    }
}

fn measure(graph: &Graph, in_one_file: bool) -> Figures {
    static PORT: AtomicUsize = AtomicUsize::new(18_400);
    let (mut project, last) = (projects::write(graph, FRESH, in_one_file), format!("a{}", graph.len() - 1));
    project.set_env("NAGI_API_TOKEN", "fake-token");
    let (time, memory) = measure::command(project.command("serve --once"));
    let mut figures = vec![("serve --once, first".to_owned(), time, memory)];
    time_commands(&project, &last, "", &["compile", "evaluate --dry-run", "serve --once"], &mut figures);

    let address = format!("127.0.0.1:{}", PORT.fetch_add(1, Ordering::Relaxed));
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
    let mut daemon = project.spawn(&format!("serve --listen {address} --log-level warn"));
    let start = seconds(|| wait(5, || project.run("serve tree").code == 0));
    until_idle(&daemon);
    figures.push(("daemon: start".to_owned(), start, resident_mb(&daemon)));
    time_commands(&project, &last, "daemon: ", &["serve tree", "serve reload"], &mut figures);
    let paths = [
        "healthz",
        "metrics",
        "api/assets",
        "api/states",
        "api/graph",
        "api/tree",
        "api/assets/LAST",
        "api/assets/LAST/logs",
    ];
    let actions = ["trigger", "halt", "resume"].map(|action| format!("api/assets/LAST/{action}"));
    let requests = paths.map(|path| (reqwest::Method::GET, path)).into_iter();
    for (method, path) in requests.chain(actions.iter().map(|path| (reqwest::Method::POST, path.as_str()))) {
        let request = || client.request(method.clone(), format!("http://{address}/{}", path.replace("LAST", &last)));
        let fetch = || {
            _ = request()
                .bearer_auth("fake-token")
                .send()
                .unwrap()
                .error_for_status()
                .unwrap()
                .read_to_end(&mut Vec::new())
        };
        figures.push((format!("daemon: {method} /{path}"), best(|| (seconds(fetch), 0.0)).0, 0.0));
    }
    let sync = measure::command(project.command("sync --auto-approve"));
    figures.push(("daemon: sync, all".to_owned(), sync.0, sync.1));
    until_idle(&daemon);
    let memory = resident_mb(&daemon);
    daemon.signal(rustix::process::Signal::TERM);
    figures.push(("daemon: stop".to_owned(), seconds(|| assert!(daemon.0.wait().unwrap().success())), memory));
    fs::remove_dir_all(project.path("resources")).unwrap();
    figures
}

pub fn run() {
    for (shape, graph) in
        SHAPES.into_iter().filter(|(shape, _)| setting::<String>("NAGI_SHAPE").is_none_or(|it| it == *shape))
    {
        let [tiny, small, large] = SIZES.map(|size| measure(&graph(size), shape == "one-file"));
        println!("{shape:40}{:>9}{:>9}{:>9}  growth {:>7}{:>7}  growth", "10 s", "10k s", "100k s", "10k MB", "100k");
        for (((name, tiny, _), (_, time, memory)), (_, more_time, more_memory)) in
            tiny.into_iter().zip(small).zip(large)
        {
            let memory = (memory > 0.0).then(|| format!("{memory:8.0}{more_memory:7.0}{:8.1}", more_memory / memory));
            println!(
                "{name:40}{tiny:9.3}{time:9.3}{more_time:9.3}{:8.1}{}",
                more_time / time,
                memory.unwrap_or_default()
            );
        }
        println!();
    }
}
