//! Works through an agenda's groups, and hands over each row as it finishes.

use std::cell::OnceCell;
use std::rc::Rc;

use super::agenda::{Agenda, Task};
use super::lineup::Entrant;
use super::workloads::Declined;
use super::{complain, progress_bar};
use crate::arch::GpuArch;
use crate::backend::emulator;
use crate::error::Error;
use crate::harness::implementation::{Implementation, Preferences, modelled_facts, modelled_network};
use crate::harness::measure::{Entry, Options, Worker};
use crate::harness::store::{Cache, GroupRecord, Outcome, Row, RunDirectory, Status};
use crate::harness::workload::{Group, Suite};
use crate::kernels::Element;
use crate::plan::{Planner, Rule, cold_us};

/// Where rows go. Only those that are kept are timed.
pub enum Destination<'a> {
    Memory(&'a mut Vec<Row>),
    Directory(&'a mut RunDirectory),
}

/// The group whose blocks are drawn: the middle one by work.
fn typical_group(suite: &Suite) -> Option<&Group> {
    let mut groups: Vec<_> =
        suite.groups.iter().filter(|group| group.flop() > 0.0 && group.dtype().is_ours()).collect();
    groups.sort_by(|x, y| x.flop().total_cmp(&y.flop()));
    groups.get(groups.len() / 2).copied()
}

fn model(planner: &Planner, rule: Rule, group: &Group, wants_timeline: bool) -> Outcome {
    let facts = Element::of_group(&group.products).and_then(|_| match (rule, &group.network) {
        (Rule::Experts, _) => Err(Error::Unsupported("it is not modelled".into())),
        (_, Some(spec)) => spec.plan(planner, group.dtype()).map(|plan| modelled_network(&plan)),
        _ => planner.plan_by(rule, &group.products).map(|plan| modelled_facts(&plan, wants_timeline)),
    });
    match facts {
        Ok(facts) => Outcome { launch: Some(facts), ..Outcome::bare(Status::Modelled, "") },
        Err(error) => Outcome::bare(Status::Unsupported, error.to_string()),
    }
}

pub fn sweep(
    agenda: &Agenda,
    mut worker: Worker,
    solutions: Option<u32>,
    mut to: Destination,
) -> Result<(), String> {
    let (is_timed, mut declined) = (matches!(to, Destination::Directory(_)), Declined::default());
    let (progress, planner) = (progress_bar(agenda.rows()), agenda.target.arch.as_ref().map(Planner::new));
    let modelled_gpu = OnceCell::new();
    // With no timing there is no search, and a library's own first choice is what is checked.
    let most_solutions = solutions.map(|most| most as usize).or((!is_timed).then_some(1));
    for (suite, task) in agenda.all() {
        let typical = typical_group(suite).filter(|_| is_timed);
        for group in task.groups.iter().map(|&at| &suite.groups[at]) {
            progress.set_message(format!("{} {}", suite.name, group.name));
            let is_pending = |entrant: &&Entrant| match &to {
                Destination::Directory(run) => {
                    !run.has([&suite.name, &group.name, &entrant.implementation.to_string()])
                }
                Destination::Memory(_) => true,
            };
            let pending: Vec<_> = agenda.entrants_of(task).filter(is_pending).collect();
            progress.inc((task.entrants.len() - pending.len()) as u64);

            let (record, mut finished) = (Rc::new(GroupRecord::of(group)), Vec::new());
            let mut save = |entrant: &Entrant, mut outcome: Outcome| {
                let is_apart = pending.len() < task.entrants.len() && outcome.timing.is_some();
                outcome.add_note(is_apart.then(|| "resumed, and so timed apart from other rows".into()));
                if let Some(launch) = outcome.launch.as_mut().filter(|_| task.cache == Cache::Cold)
                    && let Some(arch) = GpuArch::named(&launch.arch)
                {
                    launch.modelled_us = cold_us(&arch, launch.modelled_us, group.least_bytes());
                }
                let row = row_of(agenda, (suite, task), &record, entrant, outcome);
                let Outcome { status, note, .. } = &row.outcome;
                if status.is_fault() {
                    progress.suspend(|| complain(format!("{}: {status}: {note}", row.key().join(" "))));
                }
                // Peers often do not apply, which the table shows. Ours not applying needs its reason.
                if *status == Status::Unsupported && entrant.implementation == Implementation::WAVEFILL {
                    declined.add(note, suite, group);
                }
                progress.inc(1);
                if let Destination::Directory(run) = &mut to {
                    return run.append(&row);
                }
                finished.push(row);
                Ok(())
            };

            let (mut running, mut entries, tuned) = (Vec::new(), Vec::new(), agenda.tuned.of(group));
            for entrant in pending.iter().copied() {
                let (implementation, is_on_cpu) = (&entrant.implementation, entrant.is_on_cpu());
                let wants_timeline = typical.is_some_and(|typical| typical.name == group.name)
                    && !matches!(implementation, Implementation::Ours(Rule::Tile(_) | Rule::Experts));
                if *implementation == Implementation::ModelledGpu {
                    save(
                        entrant,
                        model(
                            modelled_gpu.get_or_init(|| Planner::new(&emulator::default_arch())),
                            Rule::Planner,
                            group,
                            wants_timeline,
                        ),
                    )?;
                    continue;
                }
                if let (true, &Implementation::Ours(rule), Ok(planner)) =
                    (task.is_modelled, implementation, &planner)
                {
                    save(entrant, model(planner, rule, group, wants_timeline))?;
                    continue;
                }
                if let Some(why) =
                    group.why_not_as_logged().filter(|_| *implementation == Implementation::AsLogged)
                {
                    save(entrant, Outcome::bare(Status::Unsupported, why))?;
                    continue;
                }
                let (tuned, origin) =
                    (tuned.clone().filter(|_| *implementation == Implementation::WAVEFILL), group.origin);
                let options = Options {
                    is_timed,
                    wants_timeline,
                    preferences: Preferences { tuned, most_solutions, origin },
                };
                let cache_bytes = agenda.cache_bytes(task, is_on_cpu).filter(|_| is_timed);
                entries.push(Entry { implementation, options, is_on_cpu, cache_bytes });
                running.push(entrant);
            }
            worker.run(group, &entries, &mut |at, outcome| save(running[at], outcome))?;
            if let Destination::Memory(rows) = &mut to {
                let place = |row: &Row| {
                    pending.iter().position(|own| own.implementation.to_string() == row.implementation)
                };
                finished.sort_by_cached_key(place);
                rows.append(&mut finished);
            }
        }
    }
    progress.finish_and_clear();
    declined.tell();
    Ok(())
}

fn row_of(
    agenda: &Agenda,
    (suite, task): (&Suite, &Task),
    group: &Rc<GroupRecord>,
    entrant: &Entrant,
    outcome: Outcome,
) -> Row {
    Row {
        suite: suite.name.clone(),
        group: group.clone(),
        implementation: entrant.implementation.to_string(),
        device: match entrant.implementation {
            Implementation::ModelledGpu => emulator::default_arch().name.into(),
            _ if entrant.is_on_cpu() && !agenda.target.info.is_native_cpu() => agenda.machine.cpu.clone(),
            _ => agenda.target.record.name.clone(),
        },
        cache: task.cache,
        outcome,
    }
}
