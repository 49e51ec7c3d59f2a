//! What each command calls, and with which exit code it ends.

use std::{
    io::{self, IsTerminal, Write},
    net::SocketAddr,
    path::Path,
    sync::Arc,
};

use clap::CommandFactory;

use super::{
    Cli, Exit,
    args::{Command, Format, GraphFormat, SchemaOf, Serve, ServeCommand},
    output::{Output, annotate, note, write_out},
    present,
    progress::Bar,
};
use crate::{
    app::{
        Error, Request, Result, Site, evaluate, export, halt, init, inspect, list, logs, plan, reload, serve::Server,
        status, sync, tree, trigger, why,
    },
    compile::{Compilation, config_schema, resource_schema, write_target},
    daemon::{Purpose, Shutdown},
    model::{Selection, Stage},
    supervise::Child,
};

struct Runner {
    site: Site,
    output: Output,
}

pub async fn run(Cli { command, global }: Cli) -> Result<Exit> {
    if matches!(command, Command::Init { .. }) {
        _ = std::fs::create_dir_all(&global.project_dir);
    }
    let runner = Runner { site: Site::new(&global.project_dir)?, output: Output::new(&global) };
    let ran = runner.run(command).await;
    if let Err(Error::Project(diagnostics)) = &ran {
        annotate(diagnostics, &runner.site.dir);
    }
    // Freeing a large project piece by piece would only delay the exit.
    std::mem::forget(runner);
    ran
}

impl Runner {
    async fn run(&self, command: Command) -> Result<Exit> {
        match command {
            Command::Serve(serve) => return self.serve(serve).await,
            Command::Evaluate { selection, dry_run: false } => return self.evaluate(selection).await,
            Command::Sync { selection, dry_run, auto_approve, stage, force } => {
                return self.sync(selection, stage, dry_run, auto_approve, force).await;
            }
            Command::Evaluate { selection, dry_run: true } => {
                self.output.show(&evaluate::dry_run(&*self.site.project()?, &selection)?, present::as_yaml)
            }
            Command::Init { dbt } => self.output.show(&init::init(&self.site.dir, dbt.as_deref())?, present::init),
            Command::Compile { yes: _, resources_dir, target_dir } => {
                self.compile(resources_dir.as_deref(), &target_dir)
            }
            Command::Status { selection } => self.show(status::Status(selection), present::status).await,
            Command::Why { asset } => self.show(why::Why(asset), present::why).await,
            Command::Logs { asset, follow, id } => {
                let log = match follow {
                    true => logs::to_follow(&self.site, asset, id).await?,
                    false => self.call(logs::Logs { asset, id }).await?,
                };
                present::log(&log, follow, self.output.format)
            }
            Command::Inspect { asset, limit, changed_only } => {
                self.show(inspect::Inspect { asset, limit, changed_only }, present::inspect).await
            }
            Command::Trigger { assets, mut selection, changed } => {
                selection.select.extend(assets);
                self.show(trigger::Trigger { selection, changed }, present::triggered).await
            }
            Command::Plan { changed, selection } => self.show(plan::Plan { selection, changed }, present::plan).await,
            Command::Ls { selection, kind } => self.show(list::List { selection, kind }, present::resources).await,
            Command::Graph { selection, format: None } => {
                self.show(list::Graph(selection), |it| present::graph(it, GraphFormat::Text)).await
            }
            Command::Graph { selection, format: Some(format) } => {
                self.output.text(&present::graph(&self.call(list::Graph(selection)).await?, format))
            }
            Command::Export { dry_run } => self.show(export::Export { dry_run }, present::exported).await,
            Command::Mcp { allow_sync } => crate::mcp::serve(self.site.dir.clone(), allow_sync).await,
            Command::Schema { of: SchemaOf::Resource } => self.output.text(&format!("{:#}", resource_schema())),
            Command::Schema { of: SchemaOf::Config } => self.output.text(&format!("{:#}", config_schema())),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "nagi", &mut script);
                write_out(|out| out.write_all(&script))
            }
        }
        .map(|()| Exit::Done)
    }

    async fn call<R: Request>(&self, request: R) -> Result<R::Report> {
        self.site.call(request, Arc::new(drop)).await
    }

    async fn show<R: Request>(&self, request: R, as_text: impl FnOnce(&R::Report) -> String) -> Result<()> {
        let report = std::mem::ManuallyDrop::new(self.call(request).await?);
        self.output.show(&*report, as_text)
    }

    fn compile(&self, resources_dir: Option<&Path>, target: &Path) -> Result<()> {
        let mut compilation = Compilation::begin(&self.site.dir);
        if let Some(folder) = resources_dir {
            compilation.config.resources_dir = self.site.dir.join(folder);
        }
        let project = std::mem::ManuallyDrop::new(compilation.compile()?);
        write_target(&project, &self.site.dir.join(target))
            .map_err(|error| Error::new(format!("cannot write under {}: {error}", target.display())))?;
        self.output.show(&present::Compiled::new(&project, target), present::compiled)
    }

    async fn serve(&self, Serve { command, once, watch, listen, selection }: Serve) -> Result<Exit> {
        if command.is_some() && (once || watch || listen.is_some() || !selection.is_everything()) {
            let message =
                "the flags of `serve` do not apply to its subcommands; put --select and --exclude after the subcommand";
            Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit();
        }
        match command {
            None if once => return self.serve_once(selection, listen).await,
            None => {
                let server = Server::open(&self.site, selection, Purpose::Serve).await?;
                let front_ends = front_ends(&server, listen.or(server.daemon.roster().project.config.listen))?;
                super::memory::give_back_promptly();
                server.serve(&self.site, watch, front_ends).await
            }
            Some(ServeCommand::Halt { selection, reason }) => {
                self.show(halt::Halt { selection, reason }, present::halted).await
            }
            Some(ServeCommand::Resume { selection }) => self.show(halt::Resume(selection), present::resumed).await,
            Some(ServeCommand::Reload) => self.show(reload::Reload, present::reloaded).await,
            Some(ServeCommand::Tree) => self.show(tree::Tree, present::tree).await,
            Some(ServeCommand::Restart { id }) => self.show(tree::Restart(id), present::restarted).await,
        }
        .map(|()| Exit::Done)
    }

    async fn serve_once(&self, selection: Selection, listen: Option<SocketAddr>) -> Result<Exit> {
        let server = Server::open(&self.site, selection, Purpose::Once).await?;
        let (summary, shutdown) = server.once(front_ends(&server, listen)?, Bar::new("ready").follow(&server)).await?;
        super::logging::finish();
        self.output.unpaged().show(&summary, present::summary)?;
        // After a signal, some Assets may not have been looked at, whatever the stored state says.
        let is_complete = shutdown == Shutdown::Finished;
        Ok(if !is_complete || summary.not_ready.is_empty() { Exit::Done } else { Exit::NotReady })
    }

    async fn evaluate(&self, selection: Selection) -> Result<Exit> {
        let results = evaluate::from_files(&self.site, selection, Bar::new("evaluated").sink()).await?;
        self.output.show(&results, |results| present::evaluations(results))?;
        Ok(if results.iter().all(|result| result.ready) { Exit::Done } else { Exit::NotReady })
    }

    async fn sync(
        &self,
        selection: Selection,
        stages: Vec<Stage>,
        dry_run: bool,
        auto_approve: bool,
        force: bool,
    ) -> Result<Exit> {
        let stages = if stages.is_empty() { Stage::ALL.to_vec() } else { stages };
        let proposals = self.call(sync::Propose::from_files(&self.site, selection, stages)?).await?;
        if dry_run {
            return self.output.show(&proposals, |all| present::proposals(all)).map(|()| Exit::Done);
        }
        match self.output.format {
            Format::Text => self.output.unpaged().text(&present::proposals(&proposals))?,
            Format::Json => note(&console::strip_ansi_codes(&present::proposals(&proposals))),
        }
        if !auto_approve {
            confirm()?;
        }
        let results = self.site.call(sync::Sync { proposals, force }, Bar::new("done").sink()).await?;
        self.output.unpaged().show(&results, |results| present::synced(results))?;
        Ok(if results.iter().all(sync::Synced::is_success) { Exit::Done } else { Exit::Failed })
    }
}

fn front_ends(Server { daemon, .. }: &Server, listen: Option<SocketAddr>) -> Result<Vec<Child>> {
    let http = listen.map(|address| crate::http::server(daemon, address)).transpose()?;
    Ok([crate::notify::notifier(daemon)].into_iter().chain(http).collect())
}

fn confirm() -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::with_hint(
            "there is no terminal to ask, so nothing was synced",
            "pass --auto-approve to go ahead",
        ));
    }
    _ = write!(io::stderr(), "Run these syncs? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::new)?;
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
        .then_some(())
        .ok_or_else(|| Error::new("nothing was synced"))
}
