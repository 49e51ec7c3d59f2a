//! What compile accepts, refuses and says.

use serde_json::json;

use crate::support::{Project, step, with};

const HEAD: &str = "apiVersion: nagi.io/v1alpha1\nkind: Asset\nmetadata: {name: a}\n";

fn compiled(project: &Project) -> serde_json::Value {
    project.run("compile").exits(0);
    serde_json::from_str(&project.read("target/nagi/project.json")).unwrap()
}

#[test]
fn every_error_comes_in_one_run_with_its_line_and_a_hint() {
    let project = Project::new();
    project.write("nagi.yaml", "maxSyncConcurency: 2\ntimezone: Mars/Olympus\npools: {heavy: 0}\n");
    project.write("resources/all.yaml", include_str!("fixtures/mistakes.yaml"));
    insta::assert_snapshot!(project.run("compile").exits(1).stderr);
}

#[test]
fn a_broken_resource_causes_no_further_errors() {
    let project = Project::new();
    project.write("resources/a.yaml", format!("{HEAD}spec: {{upstreams: [\n"));
    project.asset("b", &["a"]);
    project.run("compile").fails_with("the project has 1 error");
}

#[test]
fn bad_input_leaves_the_last_good_output_and_the_output_is_deterministic() {
    let project = Project::chain();
    let first = compiled(&project);
    project.write("resources/bad.yaml", "kind: [");
    project.run("compile").exits(1);
    assert!(project.read("target/nagi/project.json").contains("a.ok"));
    project.remove("resources/bad.yaml");
    std::fs::rename(project.path("resources/Asset-a.yaml"), project.path("resources/z.YML")).unwrap();
    assert_eq!(compiled(&project), first);
}

#[test]
fn numbers_and_booleans_stay_as_typed() {
    let project = Project::new();
    project.declare("Asset", "a", json!({"onDrift": [{"conditions": "c"}]}));
    let head = HEAD.replace("Asset", "conditions").replace(": a}", ": c}");
    project.write(
        "resources/c.yaml",
        format!("{head}spec: [{{name: 1, type: COMMAND, run: [x, 1.10, 007, 0x1F, 1e3, True, ~, no]}}]"),
    );
    assert_eq!(
        compiled(&project)["assets"][0]["conditions"][0]["args"],
        json!(["x", "1.10", "007", "0x1F", "1e3", "True", "~", "no"])
    );
}

#[test]
fn templates_are_filled_and_other_braces_stay() {
    let project = Project::new();
    project.declare("Connection", "db", json!({"type": "sqlite", "path": "w.db"}));
    project.declare("Conditions", "c", json!([]));
    project.write("daily-sales.sql", "\u{feff}select {{sync.n}} from {{ asset.table }}");
    let pre = json!({"type": "Command", "args": ["{{ asset.modelName }}", "{{ ref('x') }} {{{ sync.tag }}}"], "env": {"N": "{{ sync.n }}${X}"}});
    project.declare("Sync", "s", json!({"pre": pre, "run": {"type": "SQL", "file": "{{ asset.name }}.sql"}}));
    let entry = json!({"conditions": "c", "sync": "s", "with": {"n": 1, "tag": "t-{{ asset.name }}"}});
    project.declare("Asset", "daily-sales", json!({"connection": "db", "onDrift": [entry]}));
    let steps = &compiled(&project)["assets"][0]["onDrift"][0]["sync"]["steps"];
    assert_eq!(
        (&steps[0]["args"], &steps[0]["env"]),
        (&json!(["daily-sales", "{{ ref('x') }} {t-daily-sales}"]), &json!({"N": "1${X}"}))
    );
    assert_eq!(steps[1]["query"], "select 1 from \"daily-sales\"");
}

#[test]
fn entries_follow_merge_position_and_may_only_watch() {
    let project = Project::new();
    ["late", "early"].into_iter().for_each(|name| project.declare("Conditions", name, json!([])));
    let entries = json!([{"conditions": "late", "mergePosition": "afterOrigin"}, {"conditions": "early", "sync": "nagi-skip-sync"}]);
    project.declare("Asset", "a", json!({"onDrift": entries}));
    let expected = json!([{"conditions": "early", "sync": null}, {"conditions": "late", "sync": null}]);
    assert_eq!(project.run("ls").json()["assets"][0]["onDrift"], expected);
}

#[test]
fn timeouts_and_caches_fall_back_in_order() {
    let project = Project::new();
    project.configure(json!({"defaultTimeout": "9s"}));
    project.declare("Connection", "db", json!({"type": "sqlite", "path": "w.db", "timeout": "5s"}));
    let query = json!({"name": "q", "type": "SQL", "query": "select 1"});
    let own = with(query.clone(), json!({"name": "own", "timeout": "1s", "evaluateCacheTtl": "2m"}));
    project.declare("Conditions", "c", json!([own, query, {"name": "x", "type": "Command", "run": ["x"]}]));
    project.declare(
        "Asset",
        "a",
        json!({"connection": "db", "evaluateCacheTtl": "1m", "onDrift": [{"conditions": "c"}]}),
    );
    let conditions = compiled(&project)["assets"][0]["conditions"].take();
    let shown = [0, 1, 2]
        .map(|at| format!("{} {}", conditions[at]["timeout"], conditions[at]["evaluateCacheTtl"]).replace('"', ""));
    assert_eq!(shown, ["1s 2m", "5s 1m", "9s 1m"]);
}

#[test]
fn files_as_people_save_them() {
    let text = format!("---\n# 売上\n{HEAD}spec:\n  <<: [&x {{<<: {{autoSync: no}}}}, {{autoSync: yes}}]\n...\n---\n");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), text.replace('\n', "\r").into_bytes(), utf16]
    {
        let project = Project::new();
        project.write("resources/deep/er/a.yml", bytes);
        project.write("resources/._a.yaml", b"\0\x05\x16\x07");
        project.write("resources/notes.txt", "kind: [");
        assert_eq!(compiled(&project)["assets"][0]["autoSync"], false);
    }
}

#[test]
fn what_would_be_misread_or_cost_too_much_is_refused() {
    let laughs: String = (1..12).map(|n| format!("x{n}: &x{n} [{}]\n", format!("*x{},", n - 1).repeat(9))).collect();
    for (text, words) in [
        (format!("{HEAD}spec:\n  table: caf\u{e9}").chars().map(|c| c as u8).collect(), "line 5 is not UTF-8"),
        (format!("x0: &x0 [a]\n{laughs}").into_bytes(), "over 100 times"),
        (format!("x: {}", "[".repeat(200) + &"]".repeat(200)).into_bytes(), "limit of 128"),
        (format!("{HEAD}spec: {{table: ! x}}").into_bytes(), "as a tag"),
        (format!("{HEAD}spec:\n  table: {{{{ asset.name }}}}").into_bytes(), "needs quotes"),
        (format!("{HEAD}spec: &s {{table: *s}}").into_bytes(), "its own anchor"),
        (format!("{HEAD}spec: {{onDrift: [{{with: {{dir: }}}}]}}").into_bytes(), "a value is missing"),
        (format!("{HEAD}spec: {{<<: {{}}, <<: {{}}}}").into_bytes(), "`<<` is repeated"),
        (format!("{HEAD}spec: {{minSyncInterval: 18446744073709551615s 1000ms}}").into_bytes(), "too many digits"),
        (format!("{HEAD}spec: {{version: {{type: Files, paths: ['*.{{a,b}}']}}}}").into_bytes(), "a glob has no"),
        (format!("{HEAD}{HEAD}").into_bytes(), "is repeated"),
        (format!("{HEAD}---\n{HEAD}").into_bytes(), "declared twice"),
        (format!("{HEAD}spec: {{upstreams: [a]}}").into_bytes(), "cycle: a -> a"),
    ] {
        let project = Project::new();
        project.write("resources/a.yaml", text);
        project.run("compile").fails_with(words);
    }
    let project = Project::new();
    std::fs::File::create(project.path("resources/huge.yaml")).unwrap().set_len(257 << 20).unwrap();
    project.run("compile").fails_with("256 MiB");
}

#[test]
fn folders_can_be_moved_and_controllers_limited() {
    let project = Project::new();
    project.watch("a", json!({}), json!({"type": "Command", "run": ["true"]}), json!({"run": step("true")}));
    project.declare("Asset", "b", json!({}));
    std::fs::rename(project.path("resources"), project.path("defs")).unwrap();
    project.run("compile").fails_with("nagi init");
    project.run("compile --resources-dir defs --target-dir out").exits(0);
    project.configure(json!({"resourcesDir": "defs", "nagiDir": "var", "maxControllers": 2}));
    project.shell("cd / && $NAGI serve --once --project-dir \"$HOME\"").exits(0);
    assert!(project.has("out/nagi/project.json") && project.has("var/state.jsonl") && !project.has(".nagi"));
    project.configure(json!({"resourcesDir": "defs", "maxControllers": 1}));
    project.run("serve --once").fails_with("2 connected components");
}

#[test]
fn a_typed_password_reaches_no_output() {
    let project = Project::new();
    let spec = json!({"type": "postgres", "url": "postgres://me:hunter2@127.0.0.1:1/x", "password": "hunter2"});
    project.declare("Connection", "db", spec.clone());
    project.declare("Asset", "a", json!({"connection": "db"}));
    assert!(!compiled(&project).to_string().contains("hunter2"));
    project.declare("Connection", "db", with(spec, json!({"timeout": 5})));
    assert!(!project.run("compile").exits(1).stderr.contains("hunter2"));
}

#[test]
fn errors_are_annotations_under_github_actions() {
    let mut project = Project::new();
    project.write("sub/resources/a,b.yaml", format!("{HEAD}spec:\n  upstreams: [nope]"));
    project.set_env("GITHUB_ACTIONS", "true");
    project
        .run("compile --project-dir sub")
        .fails_with("::error file=sub/resources/a%2Cb.yaml,line=5::there is no Asset named `nope`%0A");
}

#[test]
fn the_schema_accepts_the_examples_and_refuses_a_typo() {
    let project = Project::example("sales");
    let validator = |of| jsonschema::validator_for(&project.run(&format!("schema {of}")).json()).unwrap();
    let (resource, config) = (validator("resource"), validator("config"));
    let documents = |text: &str| -> Vec<serde_json::Value> {
        serde_yaml::Deserializer::from_str(text)
            .map(|document| serde::Deserialize::deserialize(document).unwrap())
            .collect()
    };
    let text =
        ["warehouse", "sales", "logs"].map(|file| project.read(&format!("resources/{file}.yaml"))).join("\n---\n");
    assert!(documents(&text).iter().all(|document| resource.is_valid(document)));
    assert!(!documents(&text.replace("maxAge", "maxage")).iter().all(|document| resource.is_valid(document)));
    assert!(config.is_valid(&documents(include_str!("../nagi.yaml.example"))[0]));
}

#[test]
fn the_example_configuration_is_the_default() {
    let project = Project::new();
    let default = nagi::compile::Compilation::begin(&project.path("")).config;
    project.write("nagi.yaml", include_str!("../nagi.yaml.example"));
    assert_eq!(nagi::compile::Compilation::begin(&project.path("")).compile().unwrap().config, default);
}

#[test]
fn each_limit_is_allowed_and_a_flood_of_errors_is_cut_short_under_a_cap_on_memory() {
    let project = Project::new();
    let compile = |text: String| {
        project.write("resources/a.yaml", text);
        project.shell("ulimit -v 3000000 -t 60; $NAGI compile")
    };
    let named = |name: &str, more: &str| {
        format!("{{apiVersion: nagi.io/v1alpha1, kind: Asset, metadata: {{name: {name}{more}}}}}")
    };
    compile(named(&"n".repeat(200), "")).exits(0);
    compile(named(&"n".repeat(201), "")).fails_with("the limit is 200");
    let aliases: String = (0..90).map(|number| format!(", k{number}: *a")).collect();
    compile(named("a", &format!(", labels: {{k: &a {}{aliases}}}", "x".repeat(1 << 16)))).exits(0);
    assert!(!compile(format!("x: {}{}", "[".repeat(127), "]".repeat(127))).stderr.contains("limit"));
    for flood in [format!("{HEAD}spec: {{upstreams: [{}]}}", "b,".repeat(200_000)), "---\n]\n".repeat(2_000_000)] {
        let errors = compile(flood).exits(1).stderr;
        assert!(errors.contains("more errors than are shown") && errors.contains("has 10001 errors"));
    }
    // Each thread finds fewer than the limit.
    (0..128).for_each(|file| project.write(&format!("resources/b{file}.yaml"), "---\n]\n".repeat(100)));
    compile(String::new()).fails_with("has 10001 errors");
}
