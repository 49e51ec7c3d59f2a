//! Every command and flag. docs/cli.md is generated from this.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

use crate::model::{Kind, Selection, Stage};

const EXAMPLES: &str = "\
Examples:
  nagi init && nagi serve --once   start a project and bring it up to date
  nagi serve                       keep it that way
  nagi status                      see what is wrong
  nagi why monthly-report          learn why, and what to do

Exit codes: 0 done; 1 a bad project or a failure; 2 bad usage; 3 something is not Ready.";

/// Keeps data in its declared state
#[derive(Parser)]
#[command(name = "nagi", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    pub global: Global,
}

#[derive(Args)]
pub struct Global {
    /// The folder that holds nagi.yaml and resources/
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    pub project_dir: PathBuf,
    /// The form of the result. The default is text on a terminal and JSON otherwise
    #[arg(long, short, global = true, value_name = "FORMAT", ignore_case = true)]
    pub output: Option<Format>,
    /// off, error, warn, info (the default), debug or trace
    #[arg(long, global = true, value_name = "LEVEL", env = "NAGI_LOG_LEVEL", hide_env_values = true)]
    pub log_level: Option<LevelFilter>,
    /// The form of the log on stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: Format,
    /// Do not send long text through $PAGER
    #[arg(long, global = true)]
    pub no_pager: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a project that converges at once. Overwrites nothing
    #[command(after_help = "Examples:\n  nagi init\n  nagi init --dbt ../analytics")]
    Init {
        /// Keep the dbt project in this folder built, tested and fresh
        #[arg(long, value_name = "DIR")]
        dbt: Option<PathBuf>,
    },

    /// Check the project, and write it resolved under target/
    #[command(after_help = "Examples:\n  nagi compile\n  nagi compile --target-dir /tmp/out")]
    Compile {
        /// Accepted for scripts that pass it; compile never asks
        #[arg(long, short)]
        yes: bool,
        /// Read resources from here instead
        #[arg(long, value_name = "DIR")]
        resources_dir: Option<PathBuf>,
        /// Write under this folder
        #[arg(long, value_name = "DIR", default_value = "target")]
        target_dir: PathBuf,
    },

    /// Find drift, repair it and carry each change downstream
    #[command(
        after_help = "Examples:\n  nagi serve\n  nagi serve --once --select +monthly-report\n  nagi serve halt --reason 'migration tonight'"
    )]
    Serve(Serve),

    /// Show each Asset's state, troubled ones first. Runs no query
    #[command(after_help = "Examples:\n  nagi status\n  nagi status --select label:team=finance --output json")]
    Status {
        #[command(flatten)]
        selection: Selection,
    },

    /// Explain what an Asset waits for, down to the root cause, and what to do next
    #[command(after_help = "Example:\n  nagi why monthly-report")]
    Why { asset: String },

    /// Print what an Asset's sync printed
    #[command(after_help = "Examples:\n  nagi logs daily-sales\n  nagi logs daily-sales --follow")]
    Logs {
        asset: String,
        /// Keep printing until the running sync ends
        #[arg(long, short)]
        follow: bool,
        /// An earlier sync, by its id as `nagi inspect` shows it
        #[arg(long)]
        id: Option<String>,
    },

    /// Show an Asset's past syncs, with verdicts and row counts before and after
    #[command(after_help = "Example:\n  nagi inspect daily-sales --limit 20 --changed-only")]
    Inspect {
        asset: String,
        /// How many syncs to show
        #[arg(long, default_value_t = 5, value_name = "N")]
        limit: usize,
        /// Only syncs that changed a verdict or the number of rows
        #[arg(long)]
        changed_only: bool,
    },

    /// Run the checks now. Starts no sync
    #[command(after_help = "Examples:\n  nagi evaluate\n  nagi evaluate --select 'raw-*' --dry-run")]
    Evaluate {
        #[command(flatten)]
        selection: Selection,
        /// Show the checks and run none
        #[arg(long)]
        dry_run: bool,
    },

    /// Sync Assets by hand, Ready or not, in dependency order
    #[command(
        after_help = "Examples:\n  nagi sync --select daily-sales\n  nagi sync --select daily-sales+ --auto-approve"
    )]
    Sync {
        #[command(flatten)]
        selection: Selection,
        /// Show the plan and sync nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask. Needed when there is no terminal
        #[arg(long)]
        auto_approve: bool,
        /// Run only these stages
        #[arg(long, value_delimiter = ',', ignore_case = true)]
        stage: Vec<Stage>,
        /// Do not wait for a dbt Cloud job that covers the same models
        #[arg(long)]
        force: bool,
    },

    /// Evaluate an Asset now, or announce that its data changed
    #[command(after_help = "Example:\n  load_orders.sh && nagi trigger raw-orders --changed")]
    Trigger {
        /// An Asset, or a selector
        #[arg(value_name = "ASSET", required_unless_present = "select")]
        assets: Vec<String>,
        #[command(flatten)]
        selection: Selection,
        /// Its data changed, so its downstreams owe a sync once its checks pass
        #[arg(long)]
        changed: bool,
    },

    /// Show what would sync, in which order and for how long. Runs nothing
    #[command(after_help = "Examples:\n  nagi plan\n  nagi plan --changed raw-sales")]
    Plan {
        /// Suppose that this Asset, or this selection, has changed
        #[arg(long, value_name = "ASSET")]
        changed: Vec<String>,
        #[command(flatten)]
        selection: Selection,
    },

    /// List the resources
    #[command(after_help = "Examples:\n  nagi ls\n  nagi ls --select raw-sales+")]
    Ls {
        #[command(flatten)]
        selection: Selection,
        /// Only this kind
        #[arg(long, ignore_case = true)]
        kind: Option<Kind>,
    },

    /// Show the graph, by component
    #[command(after_help = "Example:\n  nagi graph --format dot | dot -Tsvg > graph.svg")]
    Graph {
        #[command(flatten)]
        selection: Selection,
        /// Printed as it is, also into a pipe
        #[arg(long, ignore_case = true)]
        format: Option<GraphFormat>,
    },

    /// Copy the history into the warehouse that nagi.yaml names
    #[command(after_help = "Example:\n  nagi export --dry-run")]
    Export {
        /// Count the rows and write none
        #[arg(long)]
        dry_run: bool,
    },

    /// Offer status, evaluate, why and plan to an MCP client, on stdio
    #[command(after_help = "Example:\n  nagi mcp --project-dir /srv/nagi")]
    Mcp {
        /// Also offer sync, which changes data
        #[arg(long)]
        allow_sync: bool,
    },

    /// Print the JSON Schema that editors use
    #[command(after_help = "Example:\n  nagi schema > resource.schema.json")]
    Schema {
        #[arg(default_value = "resource")]
        of: SchemaOf,
    },

    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(nagi completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Serve {
    #[command(subcommand)]
    pub command: Option<ServeCommand>,
    /// Converge, then exit: with 0 if every Asset is Ready, and else with 3
    #[arg(long)]
    pub once: bool,
    /// Reload when a file of the project is saved
    #[arg(long, conflicts_with = "once")]
    pub watch: bool,
    /// Offer the dashboard, the API and metrics here, as in 127.0.0.1:8080
    #[arg(long, value_name = "ADDR", value_parser = crate::model::parse_address)]
    pub listen: Option<std::net::SocketAddr>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Subcommand)]
pub enum ServeCommand {
    /// Start no more syncs until `resume`. Evaluation goes on
    #[command(after_help = "Example:\n  nagi serve halt --select raw-sales+ --reason 'bad export'")]
    Halt {
        #[command(flatten)]
        selection: Selection,
        /// Shown by `status` and `why`
        #[arg(long)]
        reason: Option<String>,
    },
    /// Lift halts and suspensions, and forget failures
    #[command(after_help = "Example:\n  nagi serve resume --select daily-sales")]
    Resume {
        #[command(flatten)]
        selection: Selection,
    },
    /// Have the daemon compile again and replace the components that differ
    #[command(after_help = "Example:\n  git pull && nagi serve reload")]
    Reload,
    /// Show the daemon's supervision tree
    #[command(after_help = "Example:\n  nagi serve tree")]
    Tree,
    /// End one child of the tree as a crash would, or revive one that was given up
    #[command(after_help = "Example:\n  nagi serve restart controller:daily-sales")]
    Restart { id: String },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum GraphFormat {
    Text,
    Dot,
    Mermaid,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaOf {
    Resource,
    Config,
}
