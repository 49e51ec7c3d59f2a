//! `cargo bench` runs every suite but the soak, and `cargo bench -- SUITE...` those named.
//! docs/performance.md says what each measures.

mod floors;
mod measure;
mod projects;
mod replicas;
mod scheduling;
mod shapes;
mod soak;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

const SUITES: [(&str, fn()); 5] = [
    ("floors", floors::run),
    ("shapes", shapes::run),
    ("replicas", replicas::run),
    ("scheduling", scheduling::run),
    ("soak", soak::run),
];

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = named.iter().find(|name| !SUITES.iter().any(|(suite, _)| suite == name)) {
        panic!("there is no suite `{unknown}`; choose from {:?}", SUITES.map(|(suite, _)| suite));
    }
    for (suite, run) in SUITES {
        if named.iter().any(|name| name == suite) || (named.is_empty() && suite != "soak") {
            println!("\n## {suite}\n");
            run();
        }
    }
}
