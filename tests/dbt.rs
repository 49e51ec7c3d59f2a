//! examples/dbt with real dbt. These need the tools of `.ci/install` on PATH.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde_json::{Value, json};

use crate::support::{Project, mock::Mock, step};

const MODELS: &str =
    "customer_history customers large_orders orders products revenue.v1 revenue.v2 stg_customers stg_orders";
const BELOW_ORDERS: &str = "large_orders orders revenue.v1 revenue.v2 stg_orders";

/// With a `dbt` on PATH that notes each start and then runs the real one.
fn example(target: &str) -> Project {
    let mut project = Project::example("dbt");
    let real = project.shell("command -v dbt").exits(0).stdout;
    project.write("bin/dbt", format!("#!/bin/sh\necho $1 >> \"$HOME/dbt-starts\"; exec {} \"$@\"", real.trim()));
    project.shell("chmod +x bin/dbt").exits(0);
    project.set_env("PATH", format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap()));
    let variables = [
        ("SHOP_TARGET", target),
        ("PGPORT", "54329"),
        ("PGUSER", "nagi"),
        ("DBT_ENV_SECRET_PGPASSWORD", "fake-password"),
        ("DO_NOT_TRACK", "1"),
    ];
    variables.into_iter().for_each(|(name, value)| project.set_env(name, value));
    project.configure(
        json!({"pools": {"loader": 1}, "cooldownInitialSecs": 1, "cooldownMaxSecs": 1, "lockRetryIntervalSeconds": 1}),
    );
    project
}

/// Runs statements behind Nagi's back.
fn sql(project: &Project, statements: &str) {
    let script = "if [ $SHOP_TARGET = duckdb ]; then duckdb -bail shop/shop.duckdb < q.sql
        else PGPASSWORD=fake-password psql -h localhost -v ON_ERROR_STOP=1 -d postgres -f q.sql; fi";
    let schema = if project.shell("test $SHOP_TARGET = duckdb").code == 0 { "main." } else { "shop." };
    project.write("q.sql", statements.replace("MART.", schema));
    project.shell(script).exits(0);
}

fn edit(project: &Project, file: &str, from: &str, to: &str) {
    assert!(project.read(file).contains(from), "{file}");
    project.write(file, project.read(file).replace(from, to));
}

/// Runs a command. Gives what dbt was started for, and the Assets that dbt then built.
fn built_by(project: &Project, command: &str, code: i32) -> (String, String) {
    let last_syncs = || -> BTreeMap<String, Value> {
        let state = {
            let config = nagi::model::Config { state_dir: project.path(".nagi"), ..Default::default() };
            futures_util::FutureExt::now_or_never(nagi::store::Backend::read(&config)).unwrap().unwrap()
        };
        let succeeded = state.records.iter().filter_map(|(name, record)| Some((name, record.last_sync.as_ref()?)));
        let succeeded = succeeded
            .filter(|(_, sync)| &*sync.sync == "shop-dbt-run" && sync.outcome == Some(nagi::model::Outcome::Succeeded));
        succeeded.map(|(name, sync)| (name.trim_start_matches("shop.").to_owned(), json!(sync.id))).collect()
    };
    project.remove("dbt-starts");
    let before = last_syncs();
    project.run(command).exits(code);
    let built: Vec<String> =
        last_syncs().into_iter().filter(|(name, id)| before.get(name) != Some(id)).map(|(name, _)| name).collect();
    (project.read("dbt-starts").replace('\n', " "), built.join(" "))
}

#[track_caller]
fn converges(project: &Project, code: i32, dbt_starts: &str, built: &str) {
    assert_eq!(built_by(project, "serve --once", code), (dbt_starts.to_owned(), built.to_owned()));
}

/// Each test's `pass`, `warn` or `fail` according to Nagi, which must be what `dbt test` says.
fn verdicts_equal_dbts(project: &Project) -> BTreeMap<String, String> {
    let evaluated = project.run("evaluate").json();
    let conditions = evaluated.as_array().unwrap().iter().flat_map(|asset| asset["conditions"].as_array().unwrap());
    let ours = conditions
        .map(|it| (it["conditionName"].as_str().unwrap(), &it["status"]))
        .filter(|(name, _)| name.contains('_'));
    let word = |status: &Value| match status["state"].as_str().unwrap() {
        "ready" if status["warning"] == true => "warn",
        "ready" => "pass",
        "drifted" => "fail",
        _ => "error",
    };
    let ours: BTreeMap<String, String> =
        ours.map(|(name, status)| (name.to_owned(), word(status).to_owned())).collect();
    project.shell("cd shop && dbt test");
    let results: Value = serde_json::from_str(&project.read("shop/target/run_results.json")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let theirs = results["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (text(&it["unique_id"]).split('.').nth(2).unwrap().to_owned(), text(&it["status"])));
    assert_eq!(ours, theirs.collect());
    ours
}

fn keeps_the_example(project: &Project) {
    converges(project, 0, "compile build", MODELS);
    converges(project, 0, "", "");
    assert!(!verdicts_equal_dbts(project).values().any(|verdict| verdict == "fail"));
    assert!(project.run("logs shop.orders").json()["output"].as_str().unwrap().contains("PASS no_free_orders"));

    sql(project, "insert into shop_raw.orders values (5, 2, 2, 9, now())");
    converges(project, 0, "build", BELOW_ORDERS);
    edit(project, "shop/models/marts/customers.sql", "name, city", "upper(name) as name, city");
    converges(project, 0, "compile build", "customers revenue.v2");
    sql(project, "drop table MART.revenue_v1");
    converges(project, 0, "build", "revenue.v1");

    sql(
        project,
        "insert into shop_raw.orders values (6, 77, 1, 0, now()); insert into shop_raw.customers values (4, 'Alan', null, now())",
    );
    converges(project, 3, "build", "customer_history customers orders stg_customers stg_orders");
    assert_eq!(project.status("shop.orders")["reason"], "no_free_orders: the test no_free_orders has 1 failing row");
    assert_eq!(project.run("why shop.large_orders").json()["rootCause"]["asset"], "shop.orders");
    let verdicts = verdicts_equal_dbts(project);
    assert_eq!(verdicts["relationships_orders_customer_id__customer_id__ref_customers_"], "warn");

    sql(
        project,
        "insert into shop_raw.orders values (7, 78, 1, 1, now()), (7, 78, 1, 1, now()), (null, 1, 1, 1, now())",
    );
    assert_eq!(verdicts_equal_dbts(project).values().filter(|verdict| *verdict == "fail").count(), 4);
    assert!(project.files_holding("fake-password").is_empty());
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn on_duckdb() {
    keeps_the_example(&example("duckdb"));
}

#[test]
#[ignore = "needs dbt and PostgreSQL"]
fn on_postgres() {
    let project = example("postgres");
    sql(&project, "drop schema if exists shop, shop_raw cascade");
    keeps_the_example(&project);
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn edits_failures_halts_and_syncs_by_hand() {
    let project = example("duckdb");
    project.remove("resources/origin.yaml");
    project.run("init --dbt shop").exits(0);
    converges(&project, 0, "compile build", MODELS);
    assert_eq!(project.run("ls --select label:dbt/mart").json()["assets"].as_array().unwrap().len(), 5);

    edit(&project, "shop/macros/in_dollars.sql", ", 2)", ", 1)");
    edit(&project, "shop/dbt_project.yml", "2000", "900");
    edit(&project, "shop/models/marts/models.yml", "- name: orders", "- name: orders\n    description: Words only");
    converges(&project, 0, "compile build", "large_orders revenue.v2");

    project.run("serve halt --select shop.revenue.v1").exits(0);
    edit(&project, "shop/seeds/products.csv", "450", "460");
    edit(&project, "shop/models/marts/large_orders.sql", "select *", "select no_such_column");
    converges(&project, 3, "compile build", "orders products revenue.v2");
    let failure = project.status("shop.large_orders")["lastSync"]["outcome"]["failed"].to_string();
    assert!(failure.contains("model large_orders") && failure.contains("no_such_column"), "{failure}");

    let by_hand = built_by(&project, "sync --select shop.stg_customers+1 --auto-approve", 0);
    assert_eq!(by_hand, ("build".into(), "customer_history customers stg_customers".into()));

    edit(&project, "shop/models/marts/customers.sql", "stg_customers", "nobody");
    project.run("compile").fails_with("depends on a node named 'nobody'");
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn tests_that_only_dbt_can_run_share_one_process() {
    let project = example("duckdb");
    for name in ["a", "b"] {
        let rows = "{% set rows = run_query('select 1') %}";
        project.write(
            &format!("shop/tests/asks_{name}.sql"),
            format!("{rows} select * from {{{{ ref('customers') }}}} where name = '{name}'"),
        );
    }
    converges(&project, 0, "compile compile build test", MODELS);
    sql(&project, "update MART.customers set name = 'a'");
    assert_eq!(built_by(&project, "evaluate", 3).0, "test");
    assert_eq!(project.status("shop.customers")["reason"], "asks_a: the test asks_a has 3 failing rows");
}

/// A second dbt project, `report`, whose one source is the table `orders` of `shop`.
fn add_report(project: &Project, output: &str, origin: Value, connection: Value) {
    project
        .write("report/dbt_project.yml", "name: report\nprofile: report\nflags: {send_anonymous_usage_stats: false}");
    project.write(
        "report/profiles.yml",
        format!("report: {{target: only, outputs: {{only: {{type: duckdb, {output}}}}}}}"),
    );
    project.declare(
        "Connection",
        "report",
        crate::support::with(json!({"type": "dbt", "profile": "report"}), connection),
    );
    project.declare(
        "Origin",
        "report",
        crate::support::with(json!({"type": "dbt", "connection": "report", "projectDir": "report"}), origin),
    );
}

fn only_report(output: &str, origin: Value, connection: Value) -> Project {
    let project = example("duckdb");
    ["origin", "loaders"].into_iter().for_each(|file| project.remove(&format!("resources/{file}.yaml")));
    add_report(&project, output, origin, connection);
    project.write(
        "report/models/total.sql",
        "{{ config(materialized='table', tags=['daily']) }} select {{ env_var('N', 1) }} as n",
    );
    project
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn a_source_that_another_project_builds_lies_below_it() {
    let project = example("duckdb");
    add_report(&project, "path: ../shop/shop.duckdb", json!({}), json!({}));
    project.write("report/models/sources.yml", "sources: [{name: up, schema: main, tables: [{name: orders}]}]");
    project.write(
        "report/models/total.sql",
        "{{ config(materialized='table') }} select count(*) as n from {{ source('up', 'orders') }}",
    );
    project.declare(
        "Conditions",
        "five",
        json!([{"name": "five", "type": "SQL", "query": "select n = 5 from {{ asset.table }}"}]),
    );
    project.declare(
        "Asset",
        "report.total",
        json!({"onDrift": [{"conditions": "five", "mergePosition": "afterOrigin"}]}),
    );
    converges(&project, 3, "compile compile build build", MODELS);
    sql(&project, "insert into shop_raw.orders values (5, 2, 2, 9, now())");
    converges(&project, 0, "build build", BELOW_ORDERS);
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn a_database_that_only_dbt_can_query_is_built_once_and_tested_by_dbt() {
    let mut project = only_report("path: r.duckdb, settings: {threads: 1}", json!({}), json!({}));
    project.write("report/models/tests.yml", "models: [{name: total, columns: [{name: n, data_tests: [not_null]}]}]");
    converges(&project, 0, "compile build test", "");
    project.set_env("N", "null");
    converges(&project, 3, "compile build test", "");
    assert!(project.status("report.total")["reason"].to_string().contains("1 failing row"));
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn an_origin_can_be_manual_and_have_its_own_sync_and_variables() {
    let sync = json!({"sync": "mine", "with": {"model": "{{ asset.modelName }}"}});
    let project = only_report(
        "path: \"{{ env_var('FILE') }}\"",
        json!({"autoSync": false, "defaultSync": sync, "env": {"FILE": "r.duckdb"}}),
        json!({"target": "only"}),
    );
    project.declare(
        "Sync",
        "mine",
        json!({"run": step("duckdb report/r.duckdb 'create table {{ sync.model }} (n int)'")}),
    );
    converges(&project, 3, "compile", "");
    assert_eq!(project.run("sync --auto-approve").json()[0]["evaluation"]["ready"], true);
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn a_sync_waits_for_a_dbt_cloud_job_that_covers_its_model_unless_it_is_forced() {
    let covers = Arc::new(AtomicBool::new(true));
    let covering = covers.clone();
    let cloud = Mock::new(move |asked| match asked.line.split('?').next().unwrap() {
        _ if asked.headers["authorization"] != "Bearer fake-token" => (401, Value::Null),
        "GET /api/v2/accounts/7/runs/" => (200, json!({"data": [{"status": 3, "job_definition_id": 12}]})),
        "GET /api/v2/accounts/7/jobs/12/" => {
            let step = if covering.load(Relaxed) { "dbt build --select tag:daily+" } else { "dbt run -s other" };
            (200, json!({"data": {"name": "Nightly", "execute_steps": ["dbt test", step]}}))
        }
        _ => (404, Value::Null),
    });
    let project = only_report("path: r.duckdb", json!({}), json!({"dbtCloud": {"credentialsFile": "cloud.yml"}}));
    project.write("report/models/other.sql", "select 1 as n");
    let account = json!({"project-id": "3", "account-id": 7, "account-host": cloud.url, "token-value": "fake-token"});
    project.write("cloud.yml", json!({"context": {"active-project": "3"}, "projects": [account]}).to_string());
    project.run("sync --select report.total --force --auto-approve").exits(0);
    assert!(cloud.asked().is_empty());
    let mut waiting = project.spawn("sync --select report.total --auto-approve");
    project.until_file("daemon.log", "the job `Nightly` is running");
    covers.store(false, Relaxed);
    assert_eq!(waiting.exit_code(), Some(0));
}

#[test]
#[ignore = "needs dbt and duckdb"]
fn a_sync_from_another_machine_is_refused_only_if_the_model_differs() {
    let ([mut server, mut laptop], bucket) = (["duckdb"; 2].map(example), crate::support::bucket::Bucket::gcs());
    for project in [&mut server, &mut laptop] {
        bucket.attach(project, json!({"pools": {"loader": 1}, "lockTtlSeconds": 60}));
    }
    server.run("serve --once").exits(0);
    let _daemon = server.serve("");
    crate::support::until("it is held", || !laptop.status("shop.large_orders")["replica"].is_null());
    laptop.run("sync --select shop.large_orders --auto-approve").exits(0);
    edit(&laptop, "shop/models/marts/large_orders.sql", "select", "select distinct");
    let refused = laptop.run("sync --select shop.large_orders --auto-approve").exits(1);
    assert!(refused.stdout.contains("other definitions"), "{}", refused.stdout);
}
