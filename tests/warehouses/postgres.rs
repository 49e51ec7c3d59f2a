use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::contract::{Target, check, expect, in_utc, query, run, servers, try_run};
use crate::support::{Project, until, with};

pub const URL: &str = "postgres://nagi:fake-password@localhost:54329/postgres";

fn connection() -> Value {
    json!({"type": "postgres", "url": "postgres://nagi@localhost:54329/postgres", "password": "${PASSWORD}"})
}

pub fn project() -> Project {
    let mut project = Project::new();
    project.set_env("PASSWORD", "fake-password");
    project.declare("Connection", "db", connection());
    project
}

fn sleepers(project: &Project, number: usize) -> bool {
    query(project, &format!("select count(*) = {number} from pg_stat_activity where wait_event = 'PgSleep'")).0
        == "ready"
}

#[test]
#[ignore = "needs PostgreSQL"]
fn passes_the_contract() {
    let guest = "do $$ begin create role guest login password 'guest'; exception when duplicate_object then end $$";
    Target {
        project: project(),
        connection: connection(),
        booleans: ["true", "false"],
        instants: &[&|it| format!("timestamptz '{}+00'", in_utc(it)), &|it| format!("{}.25::numeric", it.as_second())],
        local_times: &[&|it| format!("timestamp '{it}'")],
        date: &|it| format!("date '{it}'"),
        slow: Some(("select pg_sleep(300) is null", &|project| !sleepers(project, 0))),
        writing_check: Some((
            "create or replace function wipe() returns bool language sql as 'delete from plain returning true'",
            "select wipe()",
        )),
        denied: Some((
            guest,
            json!({"type": "postgres", "url": "postgres://guest:guest@localhost:54329/postgres"}),
            "error",
        )),
        outage: &|_, down| servers(if down { "stop" } else { "start" }, "postgres"),
        is_emulator: false,
    }
    .passes_the_contract();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_used_and_verified() {
    let project = project();
    let servers = format!("/tmp/nagi-test-servers-{}", rustix::process::geteuid().as_raw());
    project.write("ca.pem", std::fs::read(format!("{servers}/ca.pem")).unwrap());
    for (host, options, state) in [
        ("localhost", "sslmode=verify-full&sslrootcert=ca.pem", "ready"),
        ("localhost", "sslmode=require", "ready"),
        ("localhost", "sslmode=disable", "drifted"),
        ("localhost", "sslmode=verify-full", "error"),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", "error"),
        ("localhost", "sslmode=verify-full&sslrootcert=none.pem", "error"),
    ] {
        project.declare(
            "Connection",
            "db",
            with(connection(), json!({"url": format!("postgres://nagi@{host}:54329/postgres?{options}")})),
        );
        expect(query(&project, "select ssl from pg_stat_ssl where pid = pg_backend_pid()"), state, options);
    }
    assert!(query(&project, "select true").1.contains("a certificate, key or socket file"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_identity_supplies_variables_and_a_refusal_names_none_of_their_values() {
    let mut project = project();
    project.set_env("VAULT", "someone-else");
    project.declare("Identity", "robot", json!({"type": "env", "env": {"WHO": "${VAULT}"}}));
    project.declare(
        "Connection",
        "db",
        with(connection(), json!({"url": "postgres://${WHO}@localhost:54329/postgres", "identity": "robot"})),
    );
    assert_eq!(
        query(&project, "select true").1,
        "cannot connect to `db`: password authentication failed for user \"${WHO}\""
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn max_connections_holds_across_controllers_and_waiting_is_no_timeout() {
    let project = project();
    project.declare("Connection", "db", with(connection(), json!({"maxConnections": 2, "timeout": "1s"})));
    let few =
        "select pg_sleep(0.4) is not null and count(*) <= 2 from pg_stat_activity where application_name = 'nagi'";
    (0..8).for_each(|n| {
        project.watch(&format!("a{n}"), json!({"connection": "db"}), json!({"type": "SQL", "query": few}), Value::Null)
    });
    let began = Instant::now();
    project.run("evaluate").exits(0);
    assert!(began.elapsed() >= Duration::from_millis(1_600));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn steps_run_outside_a_transaction_where_they_must_and_leave_nothing_behind() {
    let project = project();
    project.configure(json!({"timezone": "Asia/Tokyo"}));
    run(
        &project,
        "drop table if exists stamped; create table stamped as select now()::timestamp as at; vacuum stamped",
    );
    expect(
        check(
            &project,
            json!({"table": "stamped"}),
            json!({"type": "Freshness", "column": "at", "maxAge": "1m", "interval": "1h"}),
        ),
        "ready",
        "one zone",
    );
    assert_eq!(try_run(&project, "begin; delete from stamped"), Err("the statements end without a COMMIT".into()));
    let sync = json!({"run": {"type": "SQL", "query": "set search_path = nowhere"}});
    project.watch(
        "a",
        json!({"connection": "db"}),
        json!({"type": "SQL", "query": "select count(*) = 1 from stamped"}),
        sync,
    );
    assert_eq!(project.run("sync --select a --auto-approve").json()[0]["evaluation"]["ready"], true);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_statement_that_outlives_its_daemon_is_not_doubled() {
    let (project, observer) = (project(), project());
    let sync = json!({"run": {"type": "SQL", "query": "select pg_sleep(3)"}});
    project.watch("a", json!({"connection": "db"}), json!({"type": "Command", "run": ["false"]}), sync);
    let daemon = project.serve("");
    until("it runs", || sleepers(&observer, 1));
    drop(daemon);
    let _daemon = project.serve("");
    until("the second has run", || {
        assert!(!sleepers(&observer, 2));
        project.status("a")["lastSync"]["outcome"] == "succeeded"
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restart_between_polls_goes_unnoticed_and_the_example_converges() {
    run(&project(), "drop schema if exists nagi_example cascade");
    let mut example = Project::example("postgres");
    example.set_env("DATABASE_URL", URL);
    assert_eq!(example.run("serve --once").exits(0).json()["synced"], 2);
    let _daemon = example.serve("--select revenue");
    for restart in [true, false] {
        example.run("evaluate").exits(0);
        ["stop", "start"].into_iter().filter(|_| restart).for_each(|action| servers(action, "postgres"));
    }
}
