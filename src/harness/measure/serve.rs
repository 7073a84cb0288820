//! The worker's side. Its socket is its standard input, and what libraries print goes to standard error, so that
//! spoils neither the exchange nor the table.

use std::cell::OnceCell;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;

use super::channel::{Channel, Named, Request, Step};
use super::floor::Limits;
use super::idle::{IS_WORKER, wait_until_idle};
use super::rotation::Copies;
use super::timer::Sample;
use super::trial::{Entered, Finished, Options, Runner, Trial};
use super::watch::Watch;
use crate::backend::DeviceId;
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, ON_PROGRESS, Venue};
use crate::harness::store::Outcome;
use crate::kernels::Element;

/// The hidden subcommand that calls `serve`.
pub const WORKER_COMMAND: &str = "worker";

pub fn serve(device: DeviceId) -> io::Result<()> {
    extern "C" fn end_group(_: libc::c_int) {
        // SAFETY: it only sends a signal, to this process and to those that it started.
        unsafe { libc::killpg(libc::getpid(), libc::SIGKILL) };
    }
    // SAFETY: these only set how signals are handled. A scheduler's signal reaches both processes, and the parent must not
    // take this one's death for a fault. It goes when the parent does, even if it hangs, and takes its own children along.
    unsafe {
        libc::signal(libc::SIGRTMAX(), end_group as *const () as libc::sighandler_t);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGRTMAX());
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
    }
    IS_WORKER.store(true, Ordering::Relaxed);
    let socket: UnixStream = io::stdin().as_fd().try_clone_to_owned()?.into();
    let mut channel = Channel(BufReader::new(socket.try_clone()?));
    // JSON may start with spaces, and each tells the parent that a long search is no hang.
    ON_PROGRESS.get_or_init(|| Box::new(move || _ = (&socket).write_all(b" ")));
    // On one of the pool's threads, so that `cpu` does not pay for handing each call to the pool.
    rayon::scope(|_| {
        let venue =
            Venue::open(device).map_err(|error| Error::Device(format!("cannot open {device}: {error}")));
        while let Some(request) = channel.receive()? {
            match (request, &venue) {
                (_, Err(error)) => channel.send(&Err::<(), _>(error)),
                (Request::Probe(named), Ok(venue)) => {
                    channel.send(&named.resolve().and_then(|implementation| venue.probe(&implementation)))
                }
                (Request::Tune(group, None), Ok(venue)) => channel.send(&Trial::new(&group).tune(venue)),
                (Request::Tune(group, Some(spec)), Ok(venue)) => channel.send(
                    &Trial::of_network(&spec, group).and_then(|trial| trial.tune_recurrence(venue, &spec)),
                ),
                (Request::Open(group, network), Ok(venue)) => {
                    let trial = venue.in_own_types(&group).and_then(|group| match network {
                        Some(spec) => Trial::of_network(&spec, group),
                        None => Ok(Trial::new(&group)),
                    });
                    match trial {
                        Ok(trial) => take_steps(&mut channel, venue, &trial),
                        Err(error) => channel.send(&Err::<(), _>(error)),
                    }
                }
            }?;
        }
        Ok(())
    })
}

/// All implementations of a group that run in one memory share their operands, so that none is luckier in them.
struct Heat<'a> {
    venue: &'a Venue,
    trial: &'a Trial,
    /// On the host, and on the device.
    copies: &'a [OnceCell<Result<Copies<'a>>>; 2],
    runners: Vec<(Box<Runner<'a>>, Watch)>,
}

fn take_steps(channel: &mut Channel, venue: &Venue, trial: &Trial) -> io::Result<()> {
    let copies = Default::default();
    let mut heat = Heat { venue, trial, copies: &copies, runners: Vec::new() };
    channel.send(&Ok::<_, Error>(()))?;
    while let Some(step) = channel.receive()? {
        match step {
            Step::Enter(named, options, cache_bytes) => {
                channel.send(&heat.enter(named, &options, cache_bytes))
            }
            Step::Sample(index) => channel.send(&heat.sample(index)),
            Step::Finish(index) => channel.send(&heat.finish(index)),
            Step::Close => {
                // Here, so that a crash in a release is not laid to the next group.
                drop(heat);
                return channel.send(&Ok::<_, Error>(()));
            }
        }?;
    }
    Ok(())
}

impl Heat<'_> {
    fn enter(
        &mut self,
        named: Named,
        options: &Options,
        cache_bytes: Option<u64>,
    ) -> Result<Option<Box<Outcome>>> {
        let (implementation, workload) = (named.resolve()?, &self.trial.workload);
        let queue = self.venue.memory_for(&implementation)?;
        let (is_on_device, rotation) = (self.venue.is_on_device(&queue), self.trial.rotation(cache_bytes));
        let copies = self.copies[usize::from(is_on_device)]
            .get_or_init(|| Copies::new(workload, &queue, rotation, is_on_device));
        let copies = copies.as_ref().map_err(Error::clone)?;
        let variants = self.trial.prepare(self.venue, &implementation, copies, &options.preferences)?;
        Ok(match self.trial.enter(variants, options)? {
            Entered::Settled(outcome) => Some(outcome),
            Entered::ToBeTimed(runner) => {
                self.runners.push((runner, Watch::default()));
                None
            }
        })
    }

    fn sample(&mut self, index: usize) -> Result<Sample> {
        let (runner, watch) = &mut self.runners[index];
        let mut sample = runner.sample()?;
        if !self.venue.info().is_gpu
            && let Ok(element) = Element::of(self.trial.dtype())
        {
            wait_until_idle();
            sample.peak_gflops = Some(self.venue.cpu().measure_peak(element));
        }
        if let Some(sensors) = self.venue.sensors().filter(|_| matches!(runner.clock(), Clock::Gpu { .. })) {
            watch.look(sensors);
        }
        Ok(sample)
    }

    fn finish(&self, index: usize) -> Result<Finished> {
        let ((runner, watch), dtype) = (&self.runners[index], self.trial.dtype());
        let of_gpu = || self.venue.gpu_arch().map(|arch| Limits::of_gpu(&arch, dtype));
        let limits = match runner.clock() {
            Clock::Gpu { .. } => of_gpu(),
            Clock::Waiting(_) => of_gpu().or(Some(Limits::of_cpu(dtype))),
            Clock::Wall | Clock::None => Some(Limits::of_cpu(dtype)),
        };
        let mut finished = runner.finish()?;
        finished.least_us = limits.map_or(0.0, |limits| self.trial.least_us(&limits));
        (finished.outcome.clocks, finished.disturbance) = (watch.clocks(), watch.disturbance());
        Ok(finished)
    }
}
