//! The worker's side. Its socket is its standard input, and what libraries print goes to standard error, so that
//! spoils neither the exchange nor the table.

use std::cell::OnceCell;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;

use super::channel::{Channel, Entry, Request, Step};
use super::floor::Limits;
use super::idle::{IS_WORKER, wait_until_idle};
use super::rotation::Copies;
use super::timer::Sample;
use super::trial::{Entered, Finished, Timed, Trial};
use super::tune::tune;
use super::watch::Watch;
use super::workload::Spec;
use crate::backend::DeviceId;
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, Context, ON_PROGRESS};
use crate::harness::store::Outcome;
use crate::kernels::Element;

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
        let context =
            Context::open(device).map_err(|error| Error::Device(format!("cannot open {device}: {error}")));
        while let Some(request) = channel.receive()? {
            match (request, &context) {
                (_, Err(error)) => channel.send(&Err::<(), _>(error)),
                (Request::Probe(named), Ok(context)) => {
                    channel.send(&named.resolve().and_then(|found| found.probe(context)))
                }
                (Request::Tune(spec), Ok(context)) => channel.send(&tune(context, &*spec.workload())),
                (Request::Open(spec), Ok(context)) => {
                    let workload =
                        context.in_native_types(&spec.gemms).map(|gemms| Spec { gemms, ..spec }.workload());
                    match workload.as_deref().map_err(Error::clone).and_then(Trial::new) {
                        Ok(trial) => take_steps(&mut channel, context, &trial),
                        Err(error) => channel.send(&Err::<(), _>(error)),
                    }
                }
            }?;
        }
        Ok(())
    })
}

/// All implementations of a group that run in one memory share their operands, so that none is luckier in them.
struct Round<'a> {
    context: &'a Context,
    trial: &'a Trial<'a>,
    /// On the host, and on the device.
    copies: &'a [OnceCell<Result<Copies<'a>>>; 2],
    to_time: Vec<(Box<Timed<'a>>, Watch)>,
}

fn take_steps<'a>(channel: &mut Channel, context: &'a Context, trial: &'a Trial<'a>) -> io::Result<()> {
    let copies = Default::default();
    let mut round = Round { context, trial, copies: &copies, to_time: Vec::new() };
    channel.send(&Ok::<_, Error>(()))?;
    while let Some(step) = channel.receive()? {
        match step {
            Step::Enter(entry) => channel.send(&round.enter(entry)),
            Step::Sample(index) => channel.send(&round.sample(index)),
            Step::Finish(index) => channel.send(&round.finish(index)),
            Step::Close => {
                // Here, so that a crash in a release is not laid to the next group.
                drop(round);
                return channel.send(&Ok::<_, Error>(()));
            }
        }?;
    }
    Ok(())
}

impl Round<'_> {
    fn enter(&mut self, entry: Entry) -> Result<Option<Box<Outcome>>> {
        let (context, &Trial { workload, operands }) = (self.context, self.trial);
        let is_on_device = !entry.is_on_cpu && !context.info().has_host_memory;
        let queue = if is_on_device { &context.queue } else { &context.host_queue };
        let copies = self.copies[usize::from(is_on_device)]
            .get_or_init(|| Copies::new(operands, queue, workload.rotation(entry.cache_bytes), is_on_device));
        let copies = copies.as_ref().map_err(Error::clone)?;
        context.gpu.iter().for_each(|gpu| gpu.runtime.forget_error());
        let implementation = entry.implementation.resolve()?;
        let variants = workload.prepare(context, &*implementation, copies, &entry.options.preferences)?;
        Ok(match self.trial.enter(variants, &entry.options)? {
            Entered::Settled(outcome) => Some(outcome),
            Entered::ToBeTimed(timed) => {
                self.to_time.push((timed, Watch::default()));
                None
            }
        })
    }

    fn sample(&mut self, index: usize) -> Result<Sample> {
        let (timed, watch) = &mut self.to_time[index];
        let mut sample = timed.sample()?;
        if !self.context.info().is_gpu
            && let Ok(element) = Element::of(self.trial.workload.dtype())
        {
            wait_until_idle();
            sample.peak_gflops = Some(self.context.cpu.measure_peak(element));
        }
        if let Some(sensors) = self.context.sensors().filter(|_| matches!(timed.clock(), Clock::Gpu { .. })) {
            watch.look(sensors);
        }
        Ok(sample)
    }

    fn finish(&self, index: usize) -> Result<Finished> {
        let ((timed, watch), dtype) = (&self.to_time[index], self.trial.workload.dtype());
        let of_gpu = || self.context.gpu_arch().map(|arch| Limits::of_gpu(&arch, dtype));
        let limits = match timed.clock() {
            Clock::Gpu { .. } => of_gpu(),
            Clock::Waiting(_) => of_gpu().or(Some(Limits::of_cpu(dtype))),
            Clock::Wall | Clock::None => Some(Limits::of_cpu(dtype)),
        };
        let mut finished = timed.finish()?;
        finished.least_us = limits.map_or(0.0, |limits| self.trial.workload.floor_us(&limits));
        (finished.outcome.clocks, finished.disturbance) = (watch.clocks(), watch.disturbance());
        Ok(finished)
    }
}
