//! Seeded random input for the parsers that Nagi has written itself. `NAGI_FUZZ` sets how many cases each gets.

use std::{fs, panic::AssertUnwindSafe};

use fastrand::Rng;
use futures_util::FutureExt;
use jiff::Timestamp;
use nagi::{
    compile::Compilation,
    model::{
        Check, Config, Cron, EnvText, Period, Selection, Zone,
        sql::{Dialect, ReadOnlyQuery},
    },
    store::{Backend, StateError},
    work::timestamp,
};
use regex_lite::{Captures, Regex};
use serde_json::json;

use crate::support::Project;

/// `cost` thins out the cases of a slow target.
fn fuzz(cost: u64, mut case: impl FnMut(&mut Rng)) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let first = setting("NAGI_SEED", 0);
    for seed in first..first + setting("NAGI_FUZZ", 10_000) / cost {
        let ran = std::panic::catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        assert!(ran.is_ok(), "NAGI_SEED={seed}");
    }
}

/// Some of `words`, which are divided by `|`, with a stray character now and then.
fn soup(dice: &mut Rng, words: &str) -> String {
    let words: Vec<&str> = words.split('|').chain(["é", "売", "\u{1f600}", " ", "\n", "\\", "İ"]).collect();
    let word = |_| {
        if dice.u8(0..20) == 0 {
            dice.char('\x01'..'\u{300}').to_string()
        } else {
            dice.choice(&words).unwrap().to_string()
        }
    };
    (0..12).map(word).collect::<Vec<_>>()[..dice.usize(0..12)].concat()
}

fn mutate(dice: &mut Rng, original: &[u8], words: &str) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..dice.usize(1..4) {
        let [from, other] = [(); 2].map(|()| dice.usize(0..=bytes.len()));
        let [range, elsewhere] = [from, other].map(|start| start..bytes.len().min(start + dice.usize(0..40)));
        let new = match dice.u8(0..6) {
            0 => Vec::new(),
            1 => bytes[elsewhere].to_vec(),
            2 => vec![dice.choice([0, 0xff, b'\n']).unwrap(); range.len()],
            3 => {
                bytes.truncate(from);
                continue;
            }
            _ => {
                bytes.splice(from..from, soup(dice, words).into_bytes());
                continue;
            }
        };
        bytes.splice(range, new);
    }
    bytes
}

#[test]
fn variables_expand_as_a_regular_expression_would() {
    let variable = Regex::new(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}").unwrap();
    fuzz(1, |dice| {
        let text = soup(dice, "$|{|}|${|${A}|A|_|1|:-");
        let expected = variable.replace_all(&text, |found: &Captures| format!("<${{{}}}>", &found[1]));
        assert_eq!(EnvText::new(&*text).expand(|name| Some(format!("<${{{name}}}>"))).unwrap(), expected);
    });
}

#[test]
fn templates_fill_known_names_and_keep_all_other_text() {
    let (project, hole) = (Project::new(), Regex::new(r"\{\{ *(asset\.name|sync\.k) *\}\}").unwrap());
    project.declare("Asset", "a", json!({"onDrift": [{"conditions": "c", "with": {"k": "{{ v }}"}}]}));
    fuzz(10, |dice| {
        let text = soup(dice, "{{|}}|{|}|{{ asset.name }}|{{sync.k}}|asset.|sync.|name|k")
            .replace(|c: char| c.is_control() || (c.is_whitespace() && c != ' '), "");
        project.declare("Conditions", "c", json!([{"name": "c", "type": "Command", "run": ["echo", text]}]));
        match Compilation::begin(&project.path("")).compile() {
            Ok(compiled) => {
                let Check::Command(command) = &compiled.assets().next().unwrap().conditions[0].check else { panic!() };
                let expected =
                    hole.replace_all(&text, |found: &Captures| if &found[1] == "sync.k" { "{{ v }}" } else { "a" });
                assert_eq!(command.args.iter().nth(1).unwrap(), expected);
            }
            Err(errors) => assert!(
                ["unknown template name", "has no value"].iter().any(|it| errors.to_string().contains(it)),
                "{errors}"
            ),
        }
    });
}

#[test]
fn a_selection_and_its_exclusion_divide_the_project() {
    let project = Project::chain();
    project.asset("2", &["c"]);
    let project = Compilation::begin(&project.path("")).compile().unwrap();
    fuzz(1, |dice| {
        let selector = vec![soup(dice, "+|+|,|*|?|[|]|!|a|b|2|0|99999999999999999999|label:|=")];
        let Ok(chosen) = Selection { select: selector.clone(), exclude: Vec::new() }.resolve(&project) else { return };
        let rest = Selection { select: Vec::new(), exclude: selector }.resolve(&project).unwrap_or_default();
        assert!(!chosen.is_empty() && chosen.len() + rest.len() == 4 && !rest.iter().any(|it| chosen.contains(it)));
    });
}

#[test]
fn a_timestamp_reads_back_and_a_spoiled_one_does_no_harm() {
    let zone: Zone = "America/New_York".parse().unwrap();
    fuzz(1, |dice| {
        let moment = Timestamp::from_second(dice.i64(100_000_000..10_000_000_000)).unwrap();
        let offset = jiff::tz::Offset::from_seconds(900 * dice.i32(-48..=56)).unwrap();
        let spelled = match dice.usize(0..6) {
            0 => moment.display_with_offset(offset).to_string(),
            1 => moment.strftime("%F %T UTC").to_string(),
            finer => format!("{}{}", moment.as_second(), "000".repeat(finer - 2)),
        };
        let error = timestamp::parse(&spelled, &zone).unwrap().duration_since(moment);
        assert!(error.abs().as_micros() <= 2, "{spelled}");
        let spoiled = mutate(dice, spelled.as_bytes(), "-|+|:|.|T|Z| UTC|[|]|[UTC]|9999|e308|0|24|60");
        if let Some(moment) = timestamp::parse(&String::from_utf8_lossy(&spoiled), &zone) {
            assert_eq!(timestamp::parse(&moment.to_string(), &zone), Some(moment));
        }
    });
}

#[test]
fn a_duration_or_a_schedule_that_is_accepted_can_be_used() {
    let now: Timestamp = "2027-03-14T06:59:59Z".parse().unwrap();
    fuzz(5, |dice| {
        if let Ok(period) = soup(dice, "1|0|18446744073709551615|.5|ns|ms|s|h|d|y").parse::<Period>() {
            assert!(now + *period >= now);
        }
        let fields = (0..dice.usize(5..7)).map(|_| {
            dice.choice("*|*|*|0|1|7|31|*/0|*/7|5-1|L|1#5|2W|1,2|MON".split('|').collect::<Vec<_>>()).unwrap()
        });
        if let Ok(cron) = fields.collect::<Vec<_>>().join(" ").parse::<Cron>() {
            assert!(cron.next_after(now, &Zone::UTC) > Some(now));
        }
    });
}

#[test]
fn no_comment_or_quote_smuggles_a_write_into_a_check() {
    let project = Project::new();
    project.sqlite("db", "create table t as select 1 as x");
    fuzz(5, |dice| {
        let query = format!("select 1 {}", soup(dice, "'|'|\"|`|[|]|--|/*|*/|;|;|; delete from t;|$$|as x"));
        if ReadOnlyQuery::new(&query, Dialect::Sqlite).is_ok() && query.contains("delete") {
            _ = project.try_sqlite("db", &query);
            assert_eq!(project.sqlite("db", "select count(*) from t"), "1", "{query}");
        }
    });
}

#[test]
fn a_spoiled_project_compiles_or_gives_errors_that_can_be_shown() {
    let project = Project::example("sales");
    project.write(
        "resources/jobs.yaml",
        include_str!("../examples/kubernetes/resources/orders.yaml").replace("warehouse", "other"),
    );
    project.write("nagi.yaml", include_str!("../nagi.yaml.example"));
    let files = ["nagi.yaml", "resources/jobs.yaml", "resources/sales.yaml", "resources/warehouse.yaml"];
    let originals = files.map(|file| fs::read(project.path(file)).unwrap());
    fuzz(25, |dice| {
        let at = dice.usize(0..files.len());
        let words = "\n---\n|: |- |[|]|{|}|&a |*a|<<: |!!|\"|'|#|{{|}}|\t|\r|%|? |>|password: |://a:b@|\u{feff}";
        fs::write(project.path(files[at]), mutate(dice, &originals[at], words)).unwrap();
        if let Err(errors) = Compilation::begin(&project.path("")).compile() {
            assert!(!errors.0.is_empty() && errors.render(true, dice.usize(20..200)).contains("error"));
        }
        fs::write(project.path(files[at]), &originals[at]).unwrap();
    });
}

#[test]
fn spoiled_state_is_refused_or_is_a_moment_that_was_saved() {
    let project = Project::chain();
    ["serve --once", "serve halt --select b", "trigger a --changed", "serve resume", "serve --once"]
        .iter()
        .for_each(|it| _ = project.run(it));
    let (file, config) =
        (project.path(".nagi/state.jsonl"), Config { state_dir: project.path(".nagi"), ..Config::default() });
    let read = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        Backend::read(&config).now_or_never().unwrap().map(|state| (state.records, state.halts))
    };
    let whole = fs::read(&file).unwrap();
    let moments: Vec<_> =
        (1..=whole.len()).filter(|&end| whole[end - 1] == b'\n').map(|end| read(&whole[..end]).unwrap()).collect();
    fuzz(10, |dice| match read(&mutate(dice, &whole, "{|}|\"|,|0|9|\n|\"crc\":|null")) {
        Ok(state) => assert!(moments.contains(&state)),
        Err(error) => assert!(matches!(error, StateError::Damaged { .. } | StateError::Newer { .. })),
    });
}
