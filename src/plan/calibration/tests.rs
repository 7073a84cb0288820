//! Calibration on a simulated device, whose times are those of the model with other constants.

use fastrand::Rng;

use super::*;
use crate::arch::{Arch, CpuArch, GpuArch, Isa};
use crate::plan::{Planner, RecurrentShape};
use crate::problem::{Cell, Dtype, Gemm, Product};

fn gpu() -> Arch {
    Arch::Gpu(GpuArch::named("gfx942").unwrap())
}

fn cpu() -> Arch {
    Arch::Cpu(CpuArch { isa: Isa::Avx2, threads: 16, l2_bytes: 1 << 19 })
}

fn subject(planner: &Planner, set: KernelSet, random: &mut Rng) -> Subject {
    let (problems, dtype) = (random.usize(1..5), set.dtype);
    let mut size = |max: f64| (16.0 * (max / 16.0).powf(random.f64())) as usize;
    if set.work == Work::Rnns {
        let (hidden, batch) = (size(1024.0).next_multiple_of(64), size(512.0) / 16);
        let (cell, steps) = (Cell::Lstm, size(64.0));
        return Subject::Recurrence(RecurrentShape {
            cell,
            steps,
            batch,
            directions: 1,
            hidden,
            weight_row_stride: hidden,
            dtype,
        });
    }
    let gemms = (0..problems)
        .map(|_| Gemm::of(Product::new(size(2048.0), size(2048.0), size(2048.0)), dtype).unwrap());
    let problems = planner.problems(&Vec::from_iter(gemms)).unwrap();
    Subject::Products(crate::plan::Problems { convolves: set.work == Work::Convolutions, ..problems })
}

/// Every few configurations of each shape, with the time that `device` gives it, and up to this much noise.
fn timed(start: &Planner, device: &Planner, set: KernelSet, noise: f64) -> Vec<TimedSubject> {
    let mut random = Rng::with_seed(1);
    let shape = |_| {
        let subject = subject(start, set, &mut random);
        let mut all = device.configurations(&subject);
        all.sort_by(|x, y| x.modelled_us().total_cmp(&y.modelled_us()));
        let time = |other: Configuration| (other.clone(), other.modelled_us() * (1.0 + noise * random.f64()));
        TimedSubject { timings: all.into_iter().step_by(3).take(12).map(time).collect(), subject }
    };
    (0..24).map(shape).collect()
}

#[test]
fn it_learns_a_devices_constants_for_every_kind_of_work() {
    for (arch, work) in
        [(gpu(), Work::Gemms), (gpu(), Work::Convolutions), (gpu(), Work::Rnns), (cpu(), Work::Gemms)]
    {
        let set = KernelSet { work, dtype: Dtype::F32 };
        let (start, device) =
            (Planner::new(arch), Planner::calibrated(arch, set.defaults(&arch).distorted(3.0, 7)));
        let fit = start.fit(set, &timed(&start, &device, set, 0.02));
        let (before, after) = (fit.before, fit.held_out);
        assert!(fit.is_better() && before.error > 1.3, "{set}: {before:?} {after:?}");
        assert!(after.error < 1.15 && after.choice < 1.05, "{set}: {before:?} {after:?}");
    }
}

#[test]
fn a_fit_to_noise_is_not_kept_where_the_defaults_are_right() {
    let (set, planner) = (KernelSet { work: Work::Gemms, dtype: Dtype::F32 }, Planner::new(gpu()));
    let (mut shapes, mut random) = (timed(&planner, &planner, set, 0.0), Rng::with_seed(2));
    for (_, us) in shapes.iter_mut().flat_map(|shape| &mut shape.timings) {
        *us *= 1.5f64.powf(2.0 * random.f64() - 1.0);
    }
    assert!(!planner.fit(set, &shapes).is_better());
}

#[test]
fn a_fit_that_predicts_times_better_but_chooses_worse_is_not_kept() {
    let fit = |choice| fit::Fit {
        constants: Calibration::default(),
        before: Accuracy { error: 2.0, choice: 1.02 },
        held_out: Accuracy { error: 1.1, choice },
    };
    assert!(fit(1.02).is_better() && !fit(1.04).is_better());
}

#[test]
fn each_kernel_is_in_one_set() {
    let names =
        |arch: &Arch| Vec::from_iter(KernelSet::all(arch).iter().map(KernelSet::to_string)).join(", ");
    let expected = "f32 GEMMs, bf16 GEMMs, f64 GEMMs, tf32 GEMMs, f32 convolutions, f16 convolutions, f32 RNNs, f16 RNNs";
    assert_eq!(names(&gpu()), expected);
    for arch in crate::arch::ARCHS.iter().map(Arch::from).chain([cpu()]) {
        let mut kernels =
            Vec::from_iter(KernelSet::all(&arch).iter().flat_map(|set| set.defaults(&arch).0.into_keys()));
        kernels.sort();
        assert!(kernels.windows(2).all(|pair| pair[0] != pair[1]), "{kernels:?}");
    }
}

#[test]
fn constants_at_the_ends_of_their_range_or_beyond_still_give_a_plan() {
    for arch in [gpu(), cpu()] {
        for (set, seed) in KernelSet::all(&arch).into_iter().zip(0..) {
            let (mut constants, mut random) = (set.defaults(&arch), Rng::with_seed(seed));
            for value in constants.0.values_mut().flat_map(|values| values.values_mut()) {
                *value = random.choice([1e-9, 1e6, 0.0, -1.0, f32::MAX, f32::NAN]).unwrap();
            }
            let planner = Planner::calibrated(arch, constants);
            let all = planner.configurations(&subject(&planner, set, &mut random));
            assert!(!all.is_empty() && all.iter().all(|one| one.modelled_us().is_finite()), "{set}");
        }
    }
}
