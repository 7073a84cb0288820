//! The `suites`, `shapes` and `devices` commands.

use indicatif::HumanBytes;

use super::arguments::{DeviceChoice, Workloads};
use super::lineup::Libraries;
use super::survey::{GET_OPENCL, Platform, Target, runtime_name};
use super::{deliver, say, warn, workloads};
use crate::arch::{PTX, Vendor};
use crate::backend::{Detail, cpu, emulator, opencl};
use crate::harness::implementation::{Library, Peer};
use crate::harness::measure::Worker;
use crate::harness::report::plain_table;
use crate::harness::store::Machine;
use crate::harness::workload::{BUILT_IN, Group, Suite};
use crate::kernels::{CODE_OBJECTS, LEFT_OUT};
use crate::net;

pub fn suites() {
    let all = BUILT_IN
        .iter()
        .map(|own| (own.name, own.about))
        .chain(net::BUILT_IN.map(|(name, about, _)| (name, about)));
    let rows = all.map(|(name, about)| {
        let groups =
            Suite::open(name.as_ref(), None, &[], &mut drop).expect("built-in suites are well formed").groups;
        let products: usize = groups.iter().map(Group::product_count).sum();
        let gflop = groups.iter().map(Group::flop).sum::<f64>() / 1e9;
        vec![name.into(), groups.len().to_string(), products.to_string(), format!("{gflop:.2}"), about.into()]
    });
    say(plain_table(&["suite", "groups", "products", "GFLOP", "what"], rows.collect()));
}

pub fn shapes(chosen: &Workloads) -> Result<(), String> {
    if chosen.suites.len() > 1 {
        return Err("`shapes` takes one file; to join logs, pass - and pipe them in".into());
    }
    let mut suites = workloads::suites(chosen)?.into_iter();
    suites.next().map_or(Ok(()), |suite| deliver(&suite.by_level()?.to_csv()))?;
    suites.for_each(|rnns| {
        warn(format!(
            "RNNs that are left out: {}. Their table has other columns, so pass their lines alone",
            rnns.groups.len()
        ))
    });
    Ok(())
}

fn item(name: &str, text: String) {
    say(format!("  {name:<13}{text}"));
}

fn library(found: &Result<Library, String>) -> String {
    match found {
        Ok(Library { version, path, .. }) => format!("{version} ({path})"),
        Err(why) => format!("not loaded: {why}."),
    }
}

pub fn peers(device: Option<DeviceChoice>) -> Result<(), String> {
    let target = Target::choose(device, &mut warn)?;
    say(format!("Peers on {} ({}, {})", target.info.id, target.record.name, target.record.arch));
    let mut worker = Worker::new(&target.info);
    let mut libraries = Libraries::new(&mut worker);
    for peer in Peer::all()
        .filter(|peer| peer.runs_on(&target.info) && !(target.info.is_gpu && matches!(peer, Peer::Cpu(_))))
    {
        let found = libraries.probe(peer);
        item(
            &peer.to_string(),
            found.as_ref().map_or_else(|why| format!("missing: {why}."), |_| library(found)),
        );
    }
    if target.info.vendor == Some(Vendor::Nvidia) {
        item(
            "CUTLASS",
            "a plug-in: build examples/plugins/cutlass_grouped.cu as its first lines say, and pass --plugin."
                .into(),
        );
    }
    if !target.info.has_host_memory {
        return Ok(());
    }
    let first = opencl::PLATFORM.device(Detail::Index(0));
    let on_opencl = first.describe().ok();
    for baseline in Peer::all().filter(|baseline| !baseline.runs_on(&target.info)) {
        let there = on_opencl.as_ref().filter(|info| baseline.runs_on(info));
        let text = match there.map(|info| Libraries::new(&mut Worker::new(info)).probe(baseline).clone()) {
            Some(found @ Ok(_)) => format!("{}, for --device {first}", library(&found)),
            Some(Err(why)) => format!("missing: {why}."),
            None => format!("not tried: it needs {}. {}.", baseline.needed_device(), baseline.how_to_get()),
        };
        item(&baseline.to_string(), text);
    }
    Ok(())
}

pub fn devices() {
    let platforms = Vendor::ALL.map(Platform::survey);
    for platform in &platforms {
        say(platform.vendor);
        item(runtime_name(platform.vendor), library(&platform.runtime));
        item(&Peer::Blas(platform.vendor).to_string(), library(&platform.blas));
        match &platform.gpus {
            Ok(gpus) => gpus.iter().for_each(|gpu| {
                let kernels = match gpu.code {
                    Ok((_, code)) if code.arch == PTX => "ready, through PTX",
                    Ok(_) => "ready",
                    Err(_) => "NO KERNELS IN THIS BUILD",
                };
                let (info, kind) = (&gpu.info, if gpu.info.is_integrated { ", integrated" } else { "" });
                let memory = HumanBytes(info.memory_bytes);
                item(
                    &gpu.id.to_string(),
                    format!(
                        "{}: {}, {} units, {memory}{kind}; {kernels}",
                        info.name, info.arch_name, info.cus
                    ),
                );
            }),
            Err(why) if platform.runtime.is_ok() => item("GPUs", format!("none found: {why}.")),
            Err(_) => {
                item("GPUs", format!("none can be used without the {}.", runtime_name(platform.vendor)))
            }
        }
    }

    say("OpenCL");
    match opencl::numbered(0).and(opencl::found()) {
        Ok(all) => (0..).zip(all).for_each(|(index, own)| {
            let kind = if own.is_cpu { "a CPU, and so used only when named" } else { "ready" };
            let (name, memory) = (&own.name, HumanBytes(own.memory_bytes));
            let about =
                format!("{name}: {} {}, {} units, {memory}; {kind}", own.platform, own.driver, own.cus);
            item(&opencl::PLATFORM.device(Detail::Index(index)).to_string(), about);
        }),
        Err(why) => item("devices", format!("none found: {why}. {GET_OPENCL}.")),
    }

    let machine = Machine::this();
    say("CPU");
    let sets = Vec::from_iter(cpu::instruction_sets().iter().rev().map(|isa| isa.name())).join(", ");
    item(
        "cpu",
        format!("{}, {} threads; ready, with cpu:ISA for any of {sets}", machine.cpu, machine.cpu_threads),
    );
    item(
        "host",
        format!(
            "emulates the GPU kernels as {}, or with host:ARCH as another GPU; never timed",
            emulator::default_arch().name
        ),
    );

    say("GPU kernels in this build (WAVEFILL_ARCHS chooses them)");
    CODE_OBJECTS.iter().for_each(|code| item(code.arch, format!("built by {}", code.compiler)));
    for same_reason in LEFT_OUT.chunk_by(|x, y| x.1 == y.1) {
        let archs: Vec<_> = same_reason.iter().map(|(arch, _)| *arch).collect();
        item("not built", format!("{}: {}", archs.join(", "), same_reason[0].1));
    }
    if CODE_OBJECTS.is_empty() && LEFT_OUT.is_empty() {
        item("none", "no target was chosen".into());
    }
    say(
        "`wavefill devices --peers` also tries hipBLASLt, cuBLASLt, MIOpen, cuDNN, MAGMA, CLBlast and the CPU's libraries.",
    );
    platforms.iter().flat_map(Platform::alarms).for_each(warn);
}
