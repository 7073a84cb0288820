//! What `suites` and `devices` print: what this build and this machine have.

use indicatif::HumanBytes;

use super::run::Print;
use super::words::compute_unit;
use crate::arch::{PTX, Vendor};
use crate::backend::gpu::GpuInfo;
use crate::backend::{Selector, cpu, emulator, opencl};
use crate::harness::implementation::blas::VendorBlas;
use crate::harness::implementation::{LoadedLibrary, RunsOn, registry};
use crate::harness::measure::discovery::{OPENCL_ADVICE, Platform, runtime_name};
use crate::harness::measure::{Prober, Target, Worker};
use crate::harness::report::plain_table;
use crate::harness::store::Machine;
use crate::harness::workload::{BUILT_IN, Group, Suite};
use crate::kernels::{CODE_OBJECTS, LEFT_OUT};
use crate::net;

pub fn suites() -> String {
    let networks = net::BUILT_IN.map(|(name, about, _)| (name, about));
    let rows = BUILT_IN.iter().map(|suite| (suite.name, suite.about)).chain(networks).map(|(name, about)| {
        let groups =
            Suite::open(name.as_ref(), None, &[], &mut drop).expect("built-in suites are well formed").groups;
        let products: usize = groups.iter().map(Group::product_count).sum();
        let gflop = groups.iter().map(Group::flop).sum::<f64>() / 1e9;
        vec![name.into(), groups.len().to_string(), products.to_string(), format!("{gflop:.2}"), about.into()]
    });
    plain_table(&["suite", "groups", "products", "GFLOP", "what"], rows.collect())
}

fn item(name: &str, text: &str) -> String {
    format!("  {name:<12} {text}")
}

fn library(found: &Result<LoadedLibrary, String>) -> String {
    match found {
        Ok(LoadedLibrary { version, path, .. }) => format!("{version} ({path})"),
        Err(why) => format!("not loaded: {why}."),
    }
}

/// The baselines' libraries that a run on `target` would have, and those that it would lack. Each line is printed as
/// soon as it is known, since loading a library can take seconds.
pub fn baselines(target: &Target, print: Print) {
    let (device, item) = (&target.info, |name, text: String| print(item(name, &text)));
    print(format!("Baselines on {} ({}, {})", device.id, target.record.name, target.record.arch));
    let described = |found: Result<_, String>| {
        found.map_or_else(|why| format!("missing: {why}."), |found| library(&Ok(found)))
    };
    let all = registry::libraries().into_iter().map(|(library, _)| library);
    let (here, elsewhere): (Vec<_>, Vec<_>) = all.partition(|library| library.runs_on.includes(device));
    let mut worker = Worker::new(device);
    let mut prober = Prober::new(&mut worker);
    for library in here.into_iter().filter(|library| !(device.is_gpu && library.runs_on == RunsOn::Cpu)) {
        item(library.name, described(prober.probe(library)));
    }
    if device.vendor == Some(Vendor::Nvidia) {
        let advice =
            "a plug-in: build examples/plugins/cutlass_grouped.cu as its first lines say, and pass --plugin.";
        item("CUTLASS", advice.into());
    }
    if !device.has_host_memory {
        return;
    }
    let first = opencl::PLATFORM.device(Selector::Index(0));
    let on_opencl = first.describe().ok();
    for library in elsewhere {
        let there = on_opencl.as_ref().filter(|info| library.runs_on.includes(info));
        let text = match there.map(|info| Prober::new(&mut Worker::new(info)).probe(library)) {
            Some(found @ Ok(_)) => format!("{}, for --device {first}", described(found)),
            Some(missing) => described(missing),
            None => {
                let needed = library.runs_on.describe(device);
                format!("not tried: it needs {needed}. {}.", library.install_hint())
            }
        };
        item(library.name, text);
    }
}

pub fn devices(platforms: &[Platform], print: Print) {
    let item = |name: &str, text: String| print(item(name, &text));
    for platform in platforms {
        print(platform.vendor.to_string());
        let (runtime, cu) = (runtime_name(platform.vendor), compute_unit(Some(platform.vendor)));
        item(runtime, library(&platform.runtime));
        item(VendorBlas::Classic(platform.vendor).library().name, library(&platform.blas));
        match &platform.gpus {
            Ok(gpus) => gpus.iter().for_each(|gpu| {
                let kernels = match gpu.code {
                    Ok((_, code)) if code.arch == PTX => "ready, through PTX",
                    Ok((arch, _)) if arch.is_unknown() => "ready, with vector kernels only",
                    Ok(_) => "ready",
                    Err(_) => "NO KERNELS IN THIS BUILD",
                };
                let GpuInfo { name, arch_name, cus, .. } = &gpu.info;
                let kind = if gpu.info.is_integrated { ", integrated" } else { "" };
                let memory = HumanBytes(gpu.info.memory_bytes);
                let about = format!("{name}: {arch_name}, {cus} {cu}s, {memory}{kind}; {kernels}");
                item(&gpu.id.to_string(), about);
            }),
            Err(why) if platform.runtime.is_ok() => item("GPUs", format!("none found: {why}.")),
            Err(_) => item("GPUs", format!("none can be used without the {runtime}.")),
        }
    }

    print("OpenCL".into());
    match opencl::device_at(0).and(opencl::devices()) {
        Ok(all) => (0..).zip(all).for_each(|(index, device)| {
            let kind = if device.is_cpu { "a CPU, and so used only when named" } else { "ready" };
            let (name, memory) = (&device.name, HumanBytes(device.memory_bytes));
            let (platform, driver, cus) = (&device.platform, &device.driver, device.cus);
            let about = format!("{name}: {platform} {driver}, {cus} CUs, {memory}; {kind}");
            item(&opencl::PLATFORM.device(Selector::Index(index)).to_string(), about);
        }),
        Err(why) => item("devices", format!("none found: {why}. {OPENCL_ADVICE}.")),
    }

    let Machine { cpu: name, cpu_threads, .. } = Machine::detect();
    print("CPU".into());
    let sets = Vec::from_iter(cpu::instruction_sets().iter().rev().map(|isa| isa.name())).join(", ");
    item("cpu", format!("{name}, {cpu_threads} threads; ready, with cpu:ISA for any of {sets}"));
    let arch = emulator::default_arch().name;
    item(
        "host",
        format!("emulates the GPU kernels as {arch}, or with host:ARCH as another GPU; never timed"),
    );

    print("GPU kernels in this build (WAVEFILL_ARCHS chooses them)".into());
    CODE_OBJECTS.iter().for_each(|code| item(code.arch, format!("built by {}", code.compiler)));
    for same_reason in LEFT_OUT.chunk_by(|x, y| x.1 == y.1) {
        let archs: Vec<_> = same_reason.iter().map(|(arch, _)| *arch).collect();
        item("not built", format!("{}: {}", archs.join(", "), same_reason[0].1));
    }
    if CODE_OBJECTS.is_empty() && LEFT_OUT.is_empty() {
        item("none", "no target was chosen".into());
    }
    print("`wavefill devices --peers` also tries every baseline's library.".into());
}
