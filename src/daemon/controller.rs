//! The event loop around one component's machine. It never waits for anything but its next message.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::OptionFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    Daemon, HandOutcome, Purpose,
    clock::Clock,
    evaluation_task::Request,
    running::End,
    seat::{Message, Seat},
    sync_task::{Order, Share, SyncTask, Wish},
};
use crate::{
    model::{Asset, AssetId, Event, Record, Stage, SyncSummary},
    reconcile::{AssetInput, Effect, HandSync, Input, Machine, Ticket, Urgency},
    store::{
        Mark,
        history::{ConditionState, SyncEntry, VerdictEntry},
    },
    supervise::{Context, Fault},
};

struct Controller {
    daemon: Arc<Daemon>,
    seat: Arc<Seat>,
    number: u64,
    clock: Clock,
    /// No sync starts before the store has saved this.
    barrier: Mark,
    /// Cancelled to abort the evaluations.
    evaluations: CancellationToken,
    is_draining: bool,
    preparing: HashMap<AssetId, SyncTask>,
    /// Assets that have joined the sync that is about to begin.
    boarding: Vec<Share>,
    /// Syncs whose Jobs nothing in this process follows.
    detached: Vec<AssetId>,
    /// One `nagi sync` has one ticket for all of its Assets.
    awaiting_evaluation: HashMap<(AssetId, Ticket), oneshot::Sender<Arc<Record>>>,
    awaiting_sync: HashMap<(AssetId, Ticket), oneshot::Sender<HandOutcome>>,
}

pub async fn run(daemon: Arc<Daemon>, seat: Arc<Seat>, mut context: Context) -> Result<(), Fault> {
    let mut controller = Controller::start(daemon.clone(), seat.clone());
    context.ready();
    loop {
        let (deadline, is_syncing) = controller.work();
        if context.stop.is_cancelled() && !(controller.is_draining && is_syncing) {
            return Ok(());
        }
        tokio::select! {
            biased;
            () = seat.has_mail() => tokio::task::consume_budget().await,
            () = context.stop.cancelled(), if !context.stop.is_cancelled() => {}
            Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => {}
        }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.evaluations.cancel();
        self.seat.machine.lock().take();
    }
}

impl Controller {
    fn start(daemon: Arc<Daemon>, seat: Arc<Seat>) -> Self {
        let clock = Clock::new();
        let assets = seat.component.ids().map(|id| seat.component.asset(id));
        let with_jobs = daemon.store.look(|state| {
            let running = assets.filter_map(|asset| Some((asset, state.records.get(&asset.name)?.running.as_ref()?)));
            running
                .filter(|(_, run)| run.jobs.is_some())
                .map(|(asset, run)| (asset, run.summary.id))
                .collect::<Vec<_>>()
        });
        with_jobs.into_iter().for_each(|(asset, execution)| daemon.running.inherit(&asset.name, execution));
        let mut machine =
            daemon.restore(&seat.component, seat.policy, daemon.mode(), clock.now(), |id| seat.selected[id.index()]);
        for (&ticket, (assets, _)) in &*daemon.reservations.lock() {
            let reserved = seat.component.ids().filter(|&id| assets.contains(&seat.component.asset(id).name));
            reserved.for_each(|id| machine.apply(id, AssetInput::Reserve(ticket)));
        }
        let adopted = seat.component.ids().filter(|&id| machine.record(id).running.is_some());
        adopted.for_each(|id| seat.send(Message::SyncEnded(id)));
        *seat.machine.lock() = Some(machine);
        seat.busy.lock().get_or_insert_with(|| daemon.hold());
        Self {
            number: daemon.serial(),
            // What the last Controller committed may not be on disk yet.
            barrier: daemon.store.mark(),
            daemon,
            seat,
            clock,
            evaluations: CancellationToken::new(),
            is_draining: false,
            preparing: HashMap::new(),
            boarding: Vec::new(),
            detached: Vec::new(),
            awaiting_evaluation: HashMap::new(),
            awaiting_sync: HashMap::new(),
        }
    }

    /// Handles all that is due. Returns when to wake, and whether a sync is under way.
    fn work(&mut self) -> (Option<tokio::time::Instant>, bool) {
        let seat = self.seat.clone();
        let mut machine = seat.machine.lock();
        let machine = machine.as_mut().expect("a Controller has a machine");
        let must_drain = self.daemon.draining.is_cancelled() || seat.tenure().has_lapsed();
        if must_drain && !std::mem::replace(&mut self.is_draining, true) {
            self.evaluations.cancel();
            self.step(machine, Input::Drain);
        }
        if let Some(by) = self.clock.catch_up() {
            self.step(machine, Input::ClockStepped(by));
        }
        if let Some(observe) = self.daemon.on_timer.get() {
            machine.overdue(self.clock.now()).for_each(observe);
        }
        seat.take_mail().into_iter().for_each(|message| self.handle(machine, message));
        self.step(machine, Input::Tick);
        let is_syncing = machine.syncs() > self.detached.len();
        if !is_syncing && !machine.is_evaluating() {
            seat.busy.lock().take();
            self.preparing.shrink_to_fit();
            self.awaiting_evaluation.shrink_to_fit();
            self.awaiting_sync.shrink_to_fit();
        } else {
            seat.busy.lock().get_or_insert_with(|| self.daemon.hold());
        }
        (machine.next_deadline().map(|moment| self.clock.instant(moment)), is_syncing)
    }

    fn handle(&mut self, machine: &mut Machine, message: Message) {
        let is_current = |id, task| self.preparing.get(&id).is_some_and(|current| current.number == task);
        let (id, input) = match message {
            Message::Evaluated { controller, id, evaluation } if controller == self.number => {
                (id, AssetInput::Evaluated(evaluation))
            }
            Message::Obstructed { task, id, obstacle } if is_current(id, task) => {
                (id, AssetInput::Obstructed(obstacle))
            }
            Message::Granted { task, id, execution, jobs } if is_current(id, task) => {
                jobs.into_iter().for_each(|sites| machine.apply(id, AssetInput::Sited(sites)));
                (id, AssetInput::Granted(execution))
            }
            Message::TaskLost { task, id } if is_current(id, task) => {
                self.preparing.insert(id, self.daemon.start_sync(&self.seat, id, self.preparing[&id].wish));
                return;
            }
            Message::TaskLost { .. }
            | Message::Evaluated { .. }
            | Message::Obstructed { .. }
            | Message::Granted { .. }
            | Message::Wake => return,
            Message::SyncEnded(id) => return self.take_outcome(machine, id),
            Message::HaltsChanged(ids) => return ids.into_iter().for_each(|id| self.read_halt(machine, id)),
            Message::Apply(inputs, reply) => {
                inputs.into_iter().for_each(|(id, input)| self.step(machine, Input::Asset(id, input)));
                _ = reply.send(self.daemon.store.mark());
                return;
            }
            Message::Evaluate { id, ticket, reply } => {
                self.resume(machine, |other| other == id);
                self.awaiting_evaluation.insert((id, ticket), reply);
                (id, AssetInput::Evaluate(ticket))
            }
            Message::Sync { id, order, ended, judged } => {
                self.resume(machine, |_| true);
                self.awaiting_sync.insert((id, order.ticket), ended);
                self.awaiting_evaluation.insert((id, order.ticket), judged);
                (id, AssetInput::SyncByHand(order))
            }
        };
        self.step(machine, Input::Asset(id, input));
    }

    fn read_halt(&mut self, machine: &mut Machine, id: AssetId) {
        let halted = self.daemon.store.look(|state| state.halts.contains_key(&self.seat.component.asset(id).name));
        self.step(machine, Input::Asset(id, AssetInput::Halted(halted)));
    }

    fn take_outcome(&mut self, machine: &mut Machine, id: AssetId) {
        let name = self.seat.component.asset(id).name.clone();
        let Some(execution) = machine.record(id).running.as_ref().map(|run| run.summary.id) else { return };
        let outcome = match self.daemon.running.end(&name, execution) {
            None => return,
            Some(End::Outcome(outcome)) => outcome,
            Some(End::Detached) => {
                self.detached.extend((!self.detached.contains(&id)).then_some(id));
                // A command waits for a Job only if its own work must.
                let is_needed = self.daemon.purpose != Purpose::Command || !self.awaiting_evaluation.is_empty();
                return self.resume(machine, |_| is_needed);
            }
        };
        if outcome.is_none() {
            self.read_halt(machine, id);
        }
        self.step(machine, Input::Asset(id, AssetInput::SyncEnded(outcome)));
        self.daemon.running.forget(&name, execution);
    }

    fn resume(&mut self, machine: &Machine, is_needed: impl Fn(AssetId) -> bool) {
        for id in self.detached.extract_if(.., |id| !self.is_draining && is_needed(*id)) {
            let run = machine.record(id).running.as_ref().expect("a detached sync stays in its record");
            self.daemon.resume_sync(&self.seat, id, run);
        }
    }

    fn step(&mut self, machine: &mut Machine, input: Input) {
        let output = machine.step(input, self.clock.now());
        if !output.records.is_empty() {
            let is_barrier = output.records.iter().any(|(.., urgency)| *urgency == Urgency::BeforeSyncs);
            let name = |id| self.seat.component.asset(id).name.clone();
            let records = output
                .records
                .into_iter()
                .map(|(id, record, urgency)| (name(id), record, urgency > Urgency::AtLeisure));
            let mark = self.daemon.store.commit(records);
            self.barrier = if is_barrier { mark } else { self.barrier };
        }
        output.effects.into_iter().for_each(|(id, effect)| self.carry_out(id, machine.record(id), effect));
    }

    fn carry_out(&mut self, id: AssetId, record: &Arc<Record>, effect: Effect) {
        let asset = self.seat.component.asset(id);
        match effect {
            Effect::Evaluate { conditions, version } => {
                let request = Request { controller: self.number, id, conditions, version };
                self.daemon.start_evaluation(&self.seat, request, record.clone(), self.evaluations.clone());
            }
            Effect::Prepare { entry, remaining_path, force } => {
                self.preparing
                    .insert(id, self.daemon.start_sync(&self.seat, id, Wish { entry, remaining_path, force }));
            }
            Effect::Abandon => _ = self.preparing.remove(&id),
            Effect::Join { summary, by_hand } => self.board(id, record, summary, by_hand.as_ref()),
            Effect::Begin { summary, by_hand } => {
                self.board(id, record, summary, by_hand.as_ref());
                let stages = by_hand.map_or(Stage::ALL.to_vec(), |order| order.stages);
                let order = Order {
                    shares: std::mem::take(&mut self.boarding),
                    stages,
                    barrier: self.barrier,
                    has_jobs: record.running.as_ref().is_some_and(|run| run.jobs.is_some()),
                };
                _ = self.preparing.remove(&id).expect("a sync is prepared before it begins").order.send(order);
            }
            Effect::Answer(ticket) => {
                _ = self.awaiting_evaluation.remove(&(id, ticket)).map(|reply| reply.send(record.clone()))
            }
            Effect::Refuse(ticket) => {
                self.awaiting_evaluation.remove(&(id, ticket));
                self.awaiting_sync.remove(&(id, ticket)).map(|reply| reply.send(HandOutcome::Halted));
            }
            Effect::Report(event) => self.report(asset, record, event),
        }
    }

    fn board(&mut self, id: AssetId, record: &Record, summary: Arc<SyncSummary>, by_hand: Option<&HandSync>) {
        let asset = self.seat.component.asset(id).clone();
        let before = Some(ConditionState::all_of(&asset, record));
        self.daemon.history.add_sync(SyncEntry { before, ..SyncEntry::new(&asset.name, &summary) });
        let report = self.daemon.register_sync(&asset.name, summary.id);
        let requester = by_hand.and_then(|order| self.awaiting_sync.remove(&(id, order.ticket)));
        self.boarding.push(Share { id, asset, summary, report, requester, work: Default::default() });
    }

    fn report(&self, asset: &Asset, record: &Record, event: Event) {
        let (name, history) = (&asset.name, &self.daemon.history);
        match &event {
            Event::Verdict { from, to, reason } => {
                let at = self.clock.now();
                history.add_verdict(VerdictEntry {
                    asset: name.clone(),
                    at,
                    from: *from,
                    to: *to,
                    reason: reason.clone(),
                });
            }
            Event::SyncEnded(summary) => history.add_sync(SyncEntry::new(name, summary)),
            Event::SyncCalledOff(execution) => history.take_back_sync(*execution),
            Event::Judged(summary) => {
                history.add_sync(SyncEntry {
                    after: Some(ConditionState::all_of(asset, record)),
                    ..SyncEntry::new(name, summary)
                });
            }
            _ => {}
        }
        self.daemon.announce(asset, event);
    }
}
