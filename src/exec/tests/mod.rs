//! The kernels, on the emulator in every family's lane layout, on OpenCL and on the CPU, or on a GPU.

mod case;
mod general;
pub mod planted;

use std::env;
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;

use super::*;
use crate::arch::{Arch, Demand, Family, GpuArch, OPENCL_CPU, OPENCL_GPU, Precision};
use crate::backend::Queue;
use crate::backend::emulator::{Emulator, default_arch};
use crate::backend::gpu::{Gpu, Runtime, vendor_of};
use crate::backend::opencl::OpenCl;
use crate::backend::{Backend, DeviceId, Shared, cpu};
use crate::harness::reference::Reference;
use crate::harness::reference::operands::RandomOperands;
use crate::kernels::Entry;
use crate::kernels::{self, Element, twin};
use crate::plan::Plan;
use crate::plan::tests::{gemm, groups, plan_for, seeded};
use crate::problem::{Dtype, Gemm, Numbers, Operands, Product};
use crate::sys::kernel::Timestamp;

const WHOLE: u32 = u32::MAX;

/// The emulator as each family that has its own code for the type, OpenCL, and each of the CPU's instruction sets; or
/// the device that `WAVEFILL_TEST_DEVICE` names.
pub fn devices_for(dtype: Dtype) -> Vec<(Arch, Arc<Queue>)> {
    let devices: Vec<Shared> = match env::var("WAVEFILL_TEST_DEVICE")
        .map(|name| name.parse::<DeviceId>().unwrap())
    {
        Ok(id) if vendor_of(id).is_some() => vec![gpu()],
        Ok(id) => vec![id.open().unwrap()],
        Err(_) => {
            let archs = ["gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201", "sm_80", "sm_89", "sm_90a"];
            let (archs, precision) =
                (archs.map(|name| GpuArch::named(name).unwrap()), Element::planned(dtype).precision);
            assert_eq!(archs.map(|arch| arch.family), Family::ALL);
            let is_own = |arch: &GpuArch| {
                arch.serving(precision) == precision && twin(arch.family, precision) == arch.family
            };
            // PoCL takes seconds to build each of a GPU's many kernels, so those run in one type.
            let through_opencl =
                opencl_devices().iter().filter(|device| match device.arch().unwrap().gpu().unwrap().family {
                    Family::OpenClGpu => precision == Precision::F32,
                    _ => precision != Precision::Tf32,
                });
            archs
                .into_iter()
                .filter(is_own)
                .map(host)
                .chain(through_opencl.map(|own| own.clone() as _))
                // A small L2 gives small products several K-tiles.
                .chain(cpu::instruction_sets().into_iter().map(|isa| cpu::Cpu::guarded(isa, 3, 64 << 10)))
                .collect()
        }
    };
    devices.iter().map(|device| (device.arch().unwrap(), Queue::of(device))).collect()
}

/// The first OpenCL device, with a GPU's kernels and with a CPU's. Only CI insists on one.
pub fn opencl_devices() -> &'static [Arc<OpenCl>] {
    static BOTH: LazyLock<Vec<Arc<OpenCl>>> = LazyLock::new(|| {
        match [OPENCL_GPU, OPENCL_CPU].into_iter().map(|kind| OpenCl::open(0, kind).map(Arc::new)).collect() {
            Err(why) if env::var_os("CI").is_some() => panic!("CI has no OpenCL device: {why}"),
            all => all.unwrap_or_default(),
        }
    });
    &BOTH
}

pub fn is_opencl(arch: &Arch) -> bool {
    arch.gpu().is_some_and(|gpu| gpu.family.is_opencl())
}

fn devices() -> Vec<(Arch, Arc<Queue>)> {
    devices_for(Dtype::F32)
}

fn gpu() -> Arc<Gpu> {
    let id = env::var("WAVEFILL_TEST_DEVICE").ok().and_then(|name| name.parse::<DeviceId>().ok());
    let vendor = id
        .and_then(vendor_of)
        .expect("WAVEFILL_TEST_DEVICE must be hip:N or cuda:N, as scripts/test-gpu sets it");
    let gpu = Gpu::open(Runtime::load(vendor).unwrap(), id.unwrap().index()).unwrap();
    gpu.select().unwrap();
    Arc::new(gpu)
}

fn host(arch: GpuArch) -> Shared {
    Arc::new(Emulator::new(arch))
}

/// C after each of `launches`, every one on a fresh output and in a new order of blocks and waves.
fn outputs(plan: &Plan, queue: &Arc<Queue>, workload: &RandomOperands, launches: usize) -> Vec<Numbers> {
    let resident = workload.upload(queue.clone()).unwrap();
    let bound = Executable::bind_gemms(plan, queue, resident.problems().unwrap(), None).unwrap();
    (0..launches)
        .map(|_| resident.output_of(|| bound.poison_scratch().and_then(|()| bound.run())).unwrap())
        .collect()
}

/// Calls `inspect` with the output of every entry point, block size and tile of every family.
fn with_every_kernel(workload: &RandomOperands, most_slice_k: u32, inspect: impl Fn(&Numbers, &str)) {
    for (arch, device) in devices_for(workload.group[0].dtype()) {
        for plan in Plan::all_with_depth(&workload.group, arch, most_slice_k) {
            inspect(&outputs(&plan, &device, workload, 1)[0], &format!("{} {}", arch.name(), plan.choice()));
        }
    }
}

fn assert_every_kernel_is_right(workload: &RandomOperands, most_slice_k: u32) {
    let reference = Reference::new(workload);
    with_every_kernel(workload, most_slice_k, |c, label| {
        assert_eq!(reference.check(workload, c).fault, None, "{label}")
    });
}

fn floats(numbers: &mut Numbers) -> &mut [f32] {
    bytemuck::cast_slice_mut(numbers.bytes_mut())
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn planned_groups_are_right_at_both_wave_sizes(group in groups(150, 700, 10)) {
        let workload = RandomOperands::new(&group);
        let reference = Reference::new(&workload);
        for (arch, device) in devices() {
            let c = &outputs(&plan_for(&group, arch).unwrap(), &device, &workload, 1)[0];
            prop_assert_eq!(reference.check(&workload, c).fault, None, "{}", arch.name());
        }
    }

    #[test]
    fn any_tiling_is_right_and_repeats_bit_for_bit(group in groups(150, 300, 4), pick: prop::sample::Index, depth in 1..400u32) {
        let workload = RandomOperands::new(&group);
        let reference = Reference::new(&workload);
        for (arch, device) in devices() {
            let plans = Plan::all_with_depth(&group, arch, depth);
            let [first, second] = &outputs(pick.get(&plans), &device, &workload, 2)[..] else { unreachable!() };
            prop_assert_eq!(reference.check(&workload, first).fault, None, "{}", arch.name());
            prop_assert_eq!(first, second, "{}", arch.name());
        }
    }
}

#[test]
fn every_kernel_is_right_on_whole_tiles_and_edges_in_each_alignment() {
    let workload = RandomOperands::new(&[
        gemm(133, 132, 100, 1),
        gemm(130, 129, 68, 1),
        gemm(129, 134, 71, 1),
        gemm(3, 2, 36, 2),
        gemm(40, 70, 0, 1),
    ]);
    assert_every_kernel_is_right(&workload, WHOLE);
    assert_every_kernel_is_right(&workload, 32);
}

#[test]
fn operands_that_start_off_a_boundary_are_not_read_wide() {
    for (a, b) in [(1, 0), (0, 1), (2, 2)] {
        let mut workload = RandomOperands::new(&[gemm(33, 68, 40, 1)]);
        workload.offsets[0] = Operands { a, b, c: 1 };
        for (numbers, offset) in [(&mut workload.a, a), (&mut workload.b, b), (&mut workload.c, 1)] {
            let before = std::mem::replace(numbers, Numbers::poisoned(Dtype::F32, offset + numbers.len()));
            numbers.bytes_mut()[4 * offset..].copy_from_slice(before.bytes());
        }
        assert_every_kernel_is_right(&workload, WHOLE);
    }
}

#[test]
fn blocks_find_their_runs_in_tables_of_any_length() {
    for runs in [1, 7, 8, 9, 17, 256, 257, 513, 2100] {
        let group: Vec<_> = (0..runs).map(|i| gemm(1 + i % 19, 1 + i % 5, 1 + i % 3, 1)).collect();
        let workload = RandomOperands::new(&group);
        let reference = Reference::new(&workload);
        for (arch, device) in devices() {
            let c = &outputs(&plan_for(&group, arch).unwrap(), &device, &workload, 1)[0];
            assert_eq!(reference.check(&workload, c).fault, None, "{runs} runs on {}", arch.name());
        }
    }
}

#[test]
fn inf_nan_and_the_largest_floats_come_out_as_from_a_plain_loop() {
    let (m, n, k) = (20, 18, 70);
    let mut workload = RandomOperands::new(&[gemm(m as u64, n as u64, k as u64, 1)]);
    let (a, b) = (floats(&mut workload.a), floats(&mut workload.b));
    // The last row, column and k are the ones that edge lanes repeat or pad.
    for (row, depth, value) in [
        (0, 3, f32::INFINITY),
        (1, 69, f32::NEG_INFINITY),
        (2, 40, f32::NAN),
        (3, 5, f32::MAX),
        (19, 0, f32::INFINITY),
    ] {
        a[row * k + depth] = value;
    }
    (a[4 * k], a[4 * k + 65]) = (f32::INFINITY, f32::INFINITY);
    a[5 * k + 1] = f32::from_bits(0x7f80_0001);
    b[3 * n + 2] = 0.0;
    b[69 * n + 17] = f32::INFINITY;
    let (a, b) = (a.to_vec(), b.to_vec());
    let plain = |at: usize| (0..k).fold(0.0, |sum, i| sum + a[at / n * k + i] * b[i * n + at % n]);
    let kinds = |is_kind: fn(f32) -> bool| (0..m * n).filter(|&at| is_kind(plain(at))).count();
    assert!(
        kinds(f32::is_nan) > 2 * n
            && kinds(f32::is_infinite) > 2 * n
            && kinds(|x| x.is_finite() && x.abs() > 1e36) > n / 2
    );

    for most_slice_k in [WHOLE, 32] {
        with_every_kernel(&workload, most_slice_k, |c, label| {
            for (at, &got) in floats(&mut c.clone()).iter().enumerate() {
                let wanted = plain(at);
                let is_near = wanted.is_finite() && (got - wanted).abs() <= 1e-5 * wanted.abs().max(1.0);
                assert!(
                    is_near || got == wanted || (got.is_nan() && wanted.is_nan()),
                    "{label}: {got} for {wanted} at {at}"
                );
                assert_ne!(got.to_bits(), Dtype::F32.poison(), "{label}");
            }
        });
    }
}

#[test]
fn tiny_operands_keep_all_their_bits() {
    for (of_a, of_b) in [(1e-36, 1.0), (1.0, 1e-37), (1e-38, 1e12), (2e-38, 1e18)] {
        let mut workload = RandomOperands::new(&[gemm(20, 18, 70, 1)]);
        floats(&mut workload.a).iter_mut().for_each(|x| *x *= of_a);
        floats(&mut workload.b).iter_mut().for_each(|x| *x *= of_b);
        [WHOLE, 32]
            .into_iter()
            .for_each(|most_slice_k| assert_every_kernel_is_right(&workload, most_slice_k));
    }
}

#[test]
fn sums_of_one_sign_do_not_drift_with_the_matrix_cores_truncation() {
    let mut workload = RandomOperands::new(&[gemm(4, 4, 8192, 1)]);
    floats(&mut workload.a).iter_mut().chain(floats(&mut workload.b)).for_each(|x| *x = x.abs());
    let exact = |at: usize| {
        (0..8192).map(|i| workload.a.get(at / 4 * 8192 + i) * workload.b.get(i * 4 + at % 4)).sum::<f64>()
    };
    // Truncating all along would lose about 1e-4; a plain f32 loop is within 5e-6.
    with_every_kernel(&workload, WHOLE, |c, label| {
        assert!((0..c.len()).all(|at| (c.get(at) / exact(at) - 1.0).abs() < 5e-6), "{label}");
    });
}

#[test]
fn a_group_with_nothing_to_compute_launches_nothing() {
    let workload = RandomOperands::new(&[gemm(0, 5, 5, 1), gemm(5, 0, 5, 3)]);
    let plan = plan_for(&workload.group, &default_arch()).unwrap();
    assert_eq!(plan.blocks(), 0);
    assert_eq!(outputs(&plan, &Queue::of(&host(default_arch())), &workload, 1)[0].len(), 0);
}

#[test]
fn a_traced_launch_timestamps_every_block_and_is_still_right() {
    let workload = RandomOperands::new(&[gemm(70, 40, 100, 1), gemm(5, 5, 0, 2)]);
    let reference = Reference::new(&workload);
    for (arch, device) in devices().into_iter().filter(|(arch, _)| !is_opencl(arch)) {
        let resident = workload.upload(device.clone()).unwrap();
        for plan in Plan::all_with_depth(&workload.group, arch, 64) {
            let (bound, mut timestamps) = (
                Executable::bind_gemms(&plan, &device, resident.problems().unwrap(), None).unwrap(),
                Vec::new(),
            );
            let c = resident.output_of(|| bound.trace().map(|traced| timestamps = traced.concat())).unwrap();
            let is_stamped = |timestamp: &Timestamp| {
                (timestamp.start, timestamp.end) != (0, 0)
                    && timestamp.end.wrapping_sub(timestamp.start) < 1 << 31
            };
            assert!(
                timestamps.len() == plan.blocks() as usize && timestamps.iter().all(is_stamped),
                "{}",
                plan.entry.name
            );
            assert_eq!(reference.check(&workload, &c).fault, None);
        }
    }
}

#[test]
#[ignore = "takes a GPU: run scripts/test-gpu"]
fn a_unit_holds_as_many_blocks_as_the_runtime_says() {
    let gpu = gpu();
    let arch = *gpu.arch().unwrap().gpu().unwrap();
    let disagreement = |plan: &Plan| {
        let (ours, theirs) =
            (plan.resident_blocks(), gpu.resident_blocks(plan.entry, plan.threads, plan.lds_bytes).unwrap());
        let usage = kernels::usage(&arch, plan.entry);
        let demand = kernels::demand(&arch, plan.entry, usage, plan.threads, plan.entry.largest_tile());
        // For PTX, we know only the most registers that the driver may use.
        let agrees = arch.explains(Demand { lds_bytes: plan.lds_bytes, ..demand }, theirs)
            || (usage.is_none() && ours < theirs);
        (!agrees).then(|| {
            format!("{} x{}, {} B: {ours}, not {theirs}", plan.entry.name, plan.threads, plan.lds_bytes)
        })
    };
    let of_type =
        |dtype| Plan::all_with_depth(&[Gemm::of(Product::new(1, 1, 1), dtype).unwrap()], &arch, WHOLE);
    let plans = Dtype::ALL.map(of_type).concat();
    assert_eq!(plans.iter().filter_map(disagreement).collect::<Vec<_>>(), [""; 0]);
}
