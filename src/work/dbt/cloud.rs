//! Whether a dbt Cloud job is building what a sync is about to.

use std::{path::Path, time::Duration};

use serde_json::Value as Json;

use crate::{
    model::{Asset, Project, Selection},
    net,
};

const PAGE: usize = 100;
const PATIENCE: Duration = Duration::from_secs(30);

struct Account {
    client: reqwest::Client,
    url: String,
    project: String,
    token: String,
}

impl Account {
    /// From the `dbt_cloud.yml` that dbt Cloud hands out.
    fn read(path: &Path) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let file: Json = serde_yaml::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| format!("{} is not YAML", path.display()))?;
        let plain =
            |value: &Json| value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string));
        let (projects, active) =
            (file["projects"].as_array().map_or(&[][..], Vec::as_slice), plain(&file["context"]["active-project"]));
        let project = projects
            .iter()
            .find(|project| active.is_none() || plain(&project["project-id"]) == active)
            .unwrap_or(&Json::Null);
        let field = |key: &str| {
            plain(&project[key]).ok_or_else(|| format!("the active project in {} has no `{key}`", path.display()))
        };
        let host = field("account-host")?;
        let scheme = if host.contains("://") { "" } else { "https://" };
        Ok(Self {
            client: net::client().timeout(PATIENCE).build().map_err(net::cause)?,
            url: format!("{scheme}{host}/api/v2/accounts/{}", field("account-id")?),
            project: field("project-id")?,
            token: field("token-value")?,
        })
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Json, String> {
        let request = self.client.get(format!("{}/{path}/", self.url)).query(query).bearer_auth(&self.token);
        let reply = async { request.send().await?.error_for_status()?.json::<Json>().await };
        reply
            .await
            .map(|mut reply| reply["data"].take())
            .map_err(|error| format!("it cannot be asked: {}", net::cause(error)))
    }
}

/// The job that is queued, starting or running and covers one of the Assets. An error if that cannot be known.
pub async fn job_in_the_way(project: &Project, assets: &[&Asset]) -> Result<Option<String>, String> {
    let Some(dbt) = assets[0].owed_entry().and_then(|entry| assets[0].dbt_node(entry)).map(|node| &node.project) else {
        return Ok(None);
    };
    let Some(account) = dbt.cloud_credentials.as_deref().map(Account::read).transpose()? else { return Ok(None) };
    for offset in (0..).step_by(PAGE) {
        let query = [
            ("status__in", "[1,2,3]"),
            ("project_id", &account.project),
            ("limit", &PAGE.to_string()),
            ("offset", &offset.to_string()),
        ];
        let runs = account.get("runs", &query).await?;
        let runs = runs.as_array().ok_or("its answer lists no runs")?;
        for run in runs.iter().filter(|run| matches!(run["status"].as_u64(), Some(1..=3))) {
            let job = account.get(&format!("jobs/{}", run["job_definition_id"]), &[]).await?;
            let mut steps = job["execute_steps"].as_array().into_iter().flatten().filter_map(Json::as_str);
            if steps.any(|step| covers(step, project, &dbt.origin, assets)) {
                let name = crate::model::text::one_line(job["name"].as_str().unwrap_or_default(), 100);
                return Ok(Some(format!("the job `{name}` is running")));
            }
        }
        if runs.len() < PAGE {
            break;
        }
    }
    Ok(None)
}

/// A selector that Nagi cannot work out is taken to cover everything.
fn covers(step: &str, project: &Project, origin: &str, assets: &[&Asset]) -> bool {
    let words = shlex::split(step).unwrap_or_default();
    let words: Vec<&str> = words.iter().flat_map(|word| word.split([' ', '='])).collect();
    let is_select = |word: &&&str| ["--select", "-s", "--models", "-m"].contains(word);
    let selectors: Vec<&str> = words
        .iter()
        .skip_while(|word| !is_select(word))
        .skip(1)
        .take_while(|word| !word.starts_with('-'))
        .copied()
        .collect();
    let chooses = |selector: &&str| {
        let term = |term: &str| match term.split_at(
            term.find('+').filter(|&at| term[..at].chars().all(|c| c.is_ascii_digit())).map_or(0, |at| at + 1),
        ) {
            (above, core) if core.starts_with("tag:") => format!("{above}label:dbt/{}", &core[4..]),
            (above, core) => format!("{above}{origin}.{core}"),
        };
        let selection = Selection {
            select: vec![selector.split(',').map(term).collect::<Vec<_>>().join(",")],
            exclude: Vec::new(),
        };
        selection.resolve(project).map_or(true, |places| {
            let places = std::collections::HashSet::<_>::from_iter(places);
            assets.iter().filter_map(|it| project.place(&it.name)).any(|it| places.contains(&it))
        })
    };
    words.iter().any(|word| ["build", "run", "seed", "snapshot", "retry"].contains(word))
        && (selectors.is_empty() || selectors.iter().any(chooses))
}
