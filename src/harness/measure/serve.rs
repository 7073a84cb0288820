//! The worker process. Its socket comes as its standard input, and its standard output is redirected to standard error, so
//! that what libraries print corrupts neither the protocol nor the table.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;

use super::channel::{Channel, Entry, GroupRequest, Request, Step};
use super::floor::Limits;
use super::floor_probes::measure_floor;
use super::idle::{IS_WORKER, wait_until_idle};
use super::kernel_cases::Session;
use super::monitor::ClockMonitor;
use super::profile::profile;
use super::rotation::Copies;
use super::timer::Sample;
use super::trial::{Measurement, Timed, Trial, Verification};
use super::tune::tune;
use super::worker::STACK_BYTES;
use super::workload::Spec;
use crate::backend::DeviceId;
use crate::backend::profiler::Profiler;
use crate::error::{Error, Result};
use crate::harness::implementation::{Clock, Context, Interpreter, ON_PROGRESS};
use crate::harness::store::Outcome;
use crate::kernels::Element;

pub fn serve(device: DeviceId) -> io::Result<()> {
    extern "C" fn kill_process_group(_: libc::c_int) {
        // SAFETY: it only sends a signal, to this process and to those that it started.
        unsafe { libc::killpg(libc::getpid(), libc::SIGKILL) };
    }
    // SAFETY: these only set how signals are handled. A job scheduler signals both processes, and the parent must not
    // mistake the worker's death for a fault. So the worker ignores those signals, and kills its process group when the
    // parent dies.
    unsafe {
        libc::signal(libc::SIGRTMAX(), kill_process_group as *const () as libc::sighandler_t);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGRTMAX());
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
    }
    IS_WORKER.store(true, Ordering::Relaxed);
    let socket: UnixStream = io::stdin().as_fd().try_clone_to_owned()?.into();
    // A process that a plug-in starts would otherwise inherit the socket, and keep it open after a crash.
    // SAFETY: both descriptors are open, and nothing here reads standard input.
    unsafe { libc::dup2(File::open("/dev/null")?.as_raw_fd(), libc::STDIN_FILENO) };
    let channel = Channel(BufReader::new(socket.try_clone()?));
    // A space is a heartbeat: JSON may start with spaces, and each resets the parent's timeout in a long search.
    ON_PROGRESS.get_or_init(|| Box::new(move || _ = (&socket).write_all(b" ")));
    // Run on one of the pool's threads, so that `cpu` does not pay for handing each call to the pool.
    rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build_global().map_err(io::Error::other)?;
    rayon::scope(|_| answer(device, channel, false))
}

/// Answers requests until the channel closes. If `is_profiled`, profilers collect only during `Step::Profile`.
pub fn answer(device: DeviceId, mut channel: Channel, is_profiled: bool) -> io::Result<()> {
    let (tuning, python): (_, Option<Interpreter>) = channel.receive()?.unwrap_or_default();
    let context = python
        .map_or(Ok(()), Interpreter::adopt)
        .and_then(|()| Context::open(device, &tuning))
        .map_err(|error| Error::Device(format!("cannot open {device}: {error}")));
    let profiler =
        Profiler::open(context.as_ref().ok().and_then(|context| Some(&*context.gpu.as_ref()?.runtime)));
    if is_profiled {
        profiler.pause();
    }
    let mut check = Session::default();
    while let Some(request) = channel.receive()? {
        match (request, &context) {
            (_, Err(error)) => channel.send(&Err::<(), _>(error)),
            (Request::Probe(id), Ok(context)) => {
                channel.send(&id.resolve().and_then(|implementation| implementation.probe(context)))
            }
            (Request::Tune(spec), Ok(context)) => channel.send(&tune(context, spec)),
            (Request::Time(request), Ok(context)) => channel.send(&request.run(context)),
            (Request::Ping, Ok(context)) => channel.send(&Session::ping(&context.queue)),
            (Request::PrepareCheck { kernel, failed }, Ok(context)) => {
                channel.send(&check.prepare(&context.queue, &kernel, &failed))
            }
            (Request::RunCheck(index), Ok(context)) => channel.send(&check.run(&context.queue, index)),
            (Request::MeasureFloor(request), Ok(context)) => channel.send(&measure_floor(context, &request)),
            (Request::Open(GroupRequest { name, spec, init }), Ok(context)) => {
                // A profiler that was paused at a range's start would see only its end.
                let _range = (!is_profiled).then(|| profiler.range(&name));
                let workload =
                    context.in_native_types(&spec.gemms).map(|gemms| Spec { gemms, ..spec }.workload());
                match workload.as_deref().map_err(Error::clone).and_then(Trial::new) {
                    Ok(trial) => serve_group(&mut channel, context, &profiler, &name, &trial.timing_on(init)),
                    Err(error) => channel.send(&Err::<(), _>(error)),
                }
            }
        }?;
    }
    Ok(())
}

/// The implementations of one group. They share their operands, so that none gets a luckier placement in memory.
struct Round<'a> {
    context: &'a Context,
    profiler: &'a Profiler,
    group_name: &'a str,
    trial: &'a Trial<'a>,
    /// The copies on the host and on the device, each made on first use.
    copies: &'a [OnceCell<Result<Copies<'a>>>; 2],
    /// Each comes with the name of its ranges.
    to_time: Vec<(Box<Timed<'a>>, ClockMonitor, String)>,
}

fn serve_group<'a>(
    channel: &mut Channel,
    context: &'a Context,
    profiler: &'a Profiler,
    group_name: &'a str,
    trial: &'a Trial<'a>,
) -> io::Result<()> {
    let copies = Default::default();
    let mut round = Round { context, profiler, group_name, trial, copies: &copies, to_time: Vec::new() };
    channel.send(&Ok::<_, Error>(()))?;
    while let Some(step) = channel.receive()? {
        match step {
            Step::Verify(entry) => channel.send(&round.verify(entry)),
            Step::Sample(index) => channel.send(&round.sample(index)),
            Step::Finish(index) => channel.send(&round.finish(index)),
            Step::Profile(calls) => channel.send(&round.profile(calls)),
            Step::Close => {
                // Release before replying, so that a crash in a destructor is not blamed on the next group.
                drop(round);
                return channel.send(&Ok::<_, Error>(()));
            }
        }?;
    }
    Ok(())
}

impl Round<'_> {
    fn verify(&mut self, entry: Entry) -> Result<Option<Box<Outcome>>> {
        let (context, &Trial { workload, operands, .. }) = (self.context, self.trial);
        let implementation = entry.implementation.resolve()?;
        let name = format!("{} {}", self.group_name, implementation.name());
        let _range = self.profiler.range(&format!("prepare {name}"));
        let is_on_device = !entry.is_on_cpu && !context.info().has_host_memory;
        let queue = if is_on_device { &context.queue } else { &context.host_queue };
        let copies = self.copies[usize::from(is_on_device)]
            .get_or_init(|| Copies::new(operands, queue, workload.rotation(entry.cache_bytes), is_on_device));
        let copies = copies.as_ref().map_err(Error::clone)?;
        context.gpu.iter().for_each(|gpu| gpu.runtime.forget_error());
        let variants = workload.prepare(context, &*implementation, copies, &entry.options.preferences)?;
        Ok(match self.trial.verify(variants, &entry.options)? {
            Verification::Final(outcome) => Some(outcome),
            Verification::ToBeTimed(timed) => {
                self.to_time.push((timed, ClockMonitor::default(), name));
                None
            }
        })
    }

    fn sample(&mut self, index: usize) -> Result<Sample> {
        let (timed, monitor, name) = &mut self.to_time[index];
        // The range opens before the sample's clock starts, and closes after it stops.
        let range = self.profiler.range(name);
        let mut sample = timed.sample()?;
        drop(range);
        if !self.context.info().is_gpu
            && let Ok(element) = Element::of(self.trial.workload.dtype())
        {
            wait_until_idle();
            sample.peak_gflops = Some(self.context.cpu.measure_peak(element));
        }
        if let Some(sensors) = self.context.sensors().filter(|_| matches!(timed.clock(), Clock::Gpu { .. })) {
            monitor.poll(sensors);
        }
        Ok(sample)
    }

    fn profile(&self, calls: usize) -> Result<Vec<Outcome>> {
        let (mut variants, mut outcomes) = (Vec::new(), Vec::new());
        for (timed, _, name) in &self.to_time {
            let (variant, outcome) = timed.for_profiling()?;
            variants.push((name.as_str(), variant));
            outcomes.push(outcome);
        }
        profile(self.profiler, &variants, calls).map(|()| outcomes)
    }

    fn finish(&self, index: usize) -> Result<Measurement> {
        let ((timed, monitor, name), dtype) = (&self.to_time[index], self.trial.workload.dtype());
        let _range = self.profiler.range(&format!("verify {name}"));
        let of_gpu =
            || self.context.gpu_arch().map(|arch| Limits::of_gpu(&arch, dtype, &self.context.floors));
        let limits = match timed.clock() {
            Clock::Gpu { .. } => of_gpu(),
            Clock::WallWithSync(_) => of_gpu().or(Some(Limits::of_cpu(dtype))),
            Clock::Wall | Clock::None => Some(Limits::of_cpu(dtype)),
        };
        let floor_us = limits.map_or(0.0, |limits| self.trial.workload.floor_us(&limits));
        let mut measurement = timed.finish(floor_us, monitor.clock_noise())?;
        measurement.outcome.clocks = monitor.clocks();
        Ok(measurement)
    }
}
