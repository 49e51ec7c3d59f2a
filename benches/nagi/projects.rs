//! Generated projects. Assets are named `a0`, `a1` and so on, and share one Conditions and one Sync.

use std::fs;

use serde_json::json;

use crate::support::Project;

/// The upstreams of each Asset.
pub type Graph = Vec<Vec<usize>>;

pub const AT_ONCE: usize = 8;
/// Ready once its sync has made a file.
pub const BUILT: (&str, &str) = (
    "type: Command\n    interval: 1h\n    run: [test, -f, \"ok/{{ asset.name }}\"]",
    "type: Command\n    args: [touch, \"ok/{{ asset.name }}\"]",
);
/// Always Ready, with no subprocess for the check, so that Nagi's own time shows.
pub const FRESH: (&str, &str) =
    ("type: Freshness\n    interval: 1h\n    maxAge: 30d\n    path: nagi.yaml", "type: Command\n    args: [\"true\"]");

pub fn chains(size: usize, length: usize) -> Graph {
    (0..size).map(|asset| Vec::from_iter((asset % length > 0).then(|| asset - 1))).collect()
}

/// Each Asset reads some of the layer above.
pub fn layers(size: usize, depth: usize, reads: std::ops::RangeInclusive<usize>) -> Graph {
    let (mut dice, width) = (fastrand::Rng::with_seed(1), (size / depth).max(2));
    let mut upstreams = |asset: usize| {
        let Some(above) = (asset / width).checked_sub(1) else { return Vec::new() };
        let picks: std::collections::BTreeSet<_> =
            (0..dice.usize(reads.clone())).map(|_| above * width + dice.usize(0..width)).collect();
        picks.into_iter().collect()
    };
    (0..size).map(&mut upstreams).collect()
}

pub fn write(graph: &Graph, (check, step): (&str, &str), in_one_file: bool) -> Project {
    let project = Project::new();
    project.configure(json!({"maxSyncConcurrency": AT_ONCE, "maxEvaluateConcurrency": AT_ONCE}));
    fs::create_dir(project.path("ok")).unwrap();
    let head = |kind, name: &str| {
        format!("---\napiVersion: nagi.io/v1alpha1\nkind: {kind}\nmetadata:\n  name: {name}\nspec:\n")
    };
    let mut shared =
        format!("{}  - name: ok\n    {check}\n{}  run:\n    {step}\n", head("Conditions", "ok"), head("Sync", "build"));
    for (asset, upstreams) in graph.iter().enumerate() {
        let upstreams = upstreams.iter().map(|upstream| format!("a{upstream}")).collect::<Vec<_>>().join(", ");
        let text = head("Asset", &format!("a{asset}"))
            + &format!("  upstreams: [{upstreams}]\n  onDrift:\n    - conditions: ok\n      sync: build\n");
        match in_one_file {
            true => shared += &text,
            false => fs::write(project.path(&format!("resources/a{asset}.yaml")), text).unwrap(),
        }
    }
    project.write("resources/shared.yaml", shared);
    project
}

pub fn built(project: &Project) -> usize {
    fs::read_dir(project.path("ok")).unwrap().count()
}
