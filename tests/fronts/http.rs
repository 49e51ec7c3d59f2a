use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};
use serde_json::{Value, json};

use crate::support::{Daemon, Project, until};

pub const TOKEN: &str = "fake-token";

/// A daemon on a free port of loopback.
pub struct Listening {
    pub daemon: Daemon,
    pub address: String,
    client: Client,
}

pub fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

impl Listening {
    pub fn start(project: &mut Project) -> Self {
        project.set_env("NAGI_API_TOKEN", TOKEN);
        Self::without_token(project)
    }

    fn without_token(project: &Project) -> Self {
        let daemon = project.serve("--listen 127.0.0.1:0");
        let log = project.read("daemon.log");
        let address = log.rsplit_once("listening on http://").unwrap().1.split(['\n', '"']).next().unwrap().to_owned();
        Self { daemon, address, client: client() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        answer(self.request(Method::GET, path))
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).1).unwrap()
    }

    fn post(&self, path: &str) -> u16 {
        answer(self.request(Method::POST, path).bearer_auth(TOKEN)).0
    }

    fn events(&self) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        stream.write_all(b"GET /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.peek(&mut [0]).unwrap();
        stream
    }
}

fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

#[test]
fn the_api_answers_as_the_commands_do_and_steers() {
    let mut project = Project::chain();
    let web = Listening::start(&mut project);
    project.until_ready();
    assert_eq!([web.get("/healthz").0, web.get("/readyz").0], [200, 200]);
    for (query, flags) in [
        ("select=b+", "-s b+"),
        ("select=%2Bb&exclude=a", "-s b"),
        ("select=a&select=c", "-s a -s c"),
        ("select=&exclude=", "-s *"),
    ] {
        let names =
            |report: Value| Vec::from_iter(report["assets"].as_array().unwrap().iter().map(|it| it["asset"].clone()));
        assert_eq!(
            names(web.json(&format!("/api/assets?{query}"))),
            names(project.run(&format!("status {flags}")).json())
        );
    }
    assert_eq!(web.json("/api/assets?select=c"), project.run("status --select c").json());
    assert_eq!(web.json("/api/assets/b")["history"]["syncs"].as_array().unwrap().len(), 1);
    assert!(web.json("/api/assets/b/logs")["output"].as_str().unwrap().contains("building b"));
    assert_eq!(
        [web.get("/api/assets/nope").0, web.post("/api/assets/*/halt"), web.post("/api/assets/a/drop")],
        [404; 3]
    );

    assert_eq!([web.post("/api/assets/c/halt?reason=audit"), web.post("/api/assets/a/trigger?changed=true")], [200; 2]);
    project.until_state("c", "stale");
    assert_eq!(project.starts(), "a b c b");
    assert_eq!(web.post("/api/assets/c/resume"), 200);
    project.until_ready();
    assert_eq!([web.post("/api/assets/a/trigger"), web.post("/api/assets/c/sync")], [200; 2]);
    project.until_ready();
    assert_eq!(project.starts(), "a b c b c c");
    web.daemon.stop();
    assert!(project.files_holding(TOKEN).is_empty());
}

#[test]
fn a_post_needs_the_token_and_a_foreign_host_is_refused() {
    let mut project = Project::chain();
    let web = Listening::without_token(&project);
    assert_eq!(web.post("/api/assets/a/halt"), 401);
    web.daemon.stop();

    let web = Listening::start(&mut project);
    for action in ["trigger", "sync", "halt", "resume"] {
        let post = || web.request(Method::POST, &format!("/api/assets/a/{action}"));
        assert_eq!([post(), post().bearer_auth("fake"), post().bearer_auth("")].map(|it| answer(it).0), [401; 3]);
    }
    assert!(project.status("a")["suspended"].is_null());
    for path in ["/", "/metrics", "/api/assets"] {
        let with_host = |host: &str| answer(web.request(Method::GET, path).header("host", host)).0;
        assert_eq!(["localhost:1", "[::1]", "localhost.example", "nagi.example"].map(with_host), [200, 200, 403, 403]);
    }
}

#[test]
fn an_address_that_is_unsafe_or_taken_stops_the_start() {
    let project = Project::chain();
    project.run("serve --listen 0.0.0.0:0").fails_with("NAGI_API_TOKEN");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    project.run(&format!("serve --listen {}", taken.local_addr().unwrap())).fails_with("cannot listen");
    assert_eq!(project.starts(), "");
}

#[test]
fn it_outlives_a_crash_and_is_not_ready_while_it_drains() {
    let mut project = Project::chain();
    project.write("a.hold", "");
    let mut web = Listening::start(&mut project);
    project.until_state("a", "syncing");
    project.run("serve restart http").exits(0);
    until("it is back", || project.run("serve tree").stdout.contains("lastFault"));
    assert!(web.get("/metrics").1.contains("nagi_restarts_total{child=\"http\"} 1"));
    web.daemon.ctrl_c();
    until("it is not ready", || web.get("/readyz").0 == 503);
    assert_eq!(web.get("/healthz").0, 200);
    project.remove("a.hold");
    assert_eq!(web.daemon.exit_code(), Some(0));
}

#[test]
fn events_follow_a_wave() {
    let mut project = Project::chain();
    let web = Listening::start(&mut project);
    project.until_ready();
    let lines = BufReader::new(web.events()).lines().map(Result::unwrap);
    project.drift("a", "new");
    let events = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let mut assets: Vec<Value> = events.map(|it| it["asset"].clone()).take_while(|asset| asset != "c").collect();
    assets.dedup();
    assert_eq!(assets, ["a", "b"]);
}

#[test]
fn a_client_that_never_reads_loses_events_and_holds_nothing_up() {
    let mut project = Project::new();
    // Views with long names make many bytes of events, and start no process.
    let name = |n: usize| format!("{}{n}", "v".repeat(100));
    let view = |n: usize| {
        let spec = json!({"upstreams": [if n == 0 { "a".to_owned() } else { name(n - 1) }]});
        json!({"apiVersion": "nagi.io/v1alpha1", "kind": "Asset", "metadata": {"name": name(n)}, "spec": spec})
            .to_string()
    };
    project.write("resources/views.yaml", (0..1_000).map(view).collect::<Vec<_>>().join("\n---\n"));
    project.asset("a", &[]);
    project.asset("z", &[&name(999)]);
    let web = Listening::start(&mut project);
    project.until_file("ends", "z");
    let stalled = web.events();
    for wave in 1..=60 {
        assert_eq!(web.post("/api/assets/a/trigger?changed=true"), 200);
        until("the wave arrives", || project.read("ends").matches('z').count() > wave);
    }
    // More than the socket and the daemon keep: the rest was dropped, and the client is told.
    assert!(BufReader::new(&stalled).lines().any(|line| line.unwrap() == "event: lagged"));
    web.daemon.stop();
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let mut project = Project::example("sales");
    project.asset("broken", &[]);
    project.write("broken.fail", "");
    let web = Listening::start(&mut project);
    let wanted = [
        "nagi_asset_consecutive_failures{asset=\"broken\"} 1",
        "nagi_asset_state{asset=\"broken\",state=\"drifted\"} 1",
        "nagi_syncs_total{outcome=\"failed\"} 1",
        "nagi_asset_data_age_seconds{",
        "nagi_sync_duration_seconds_bucket{",
        "nagi_queue_depth{",
        "nagi_restarts_total{",
    ];
    until("every kind of metric is there", || {
        project.write("metrics", web.get("/metrics").1);
        wanted.iter().all(|line| project.read("metrics").contains(line))
    });
    project.shell("promtool check metrics < metrics").exits(0);
}
