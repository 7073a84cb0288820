//! Winograd's algorithm: its results, and where the planner takes it.

use super::*;
use crate::arch::{CpuArch, GpuArch, Isa};
use crate::problem::{Filters, Winograd};

device_tests!(
    both_forms_are_right_with_any_padding_and_epilogue_beside_other_layers,
    many_tiles_and_filters_take_several_rounds,
    an_input_that_is_not_finite_or_that_overflows_a_transform_reaches_only_its_own_windows,
    an_infinity_keeps_the_sign_of_a_tiny_tap_and_is_nan_at_a_zero_one,
);

/// A plan for each form, by which `count` layers then run.
fn by_each_form(count: usize) -> impl Fn(&Program, &Arch) -> Vec<SequencePlan> {
    move |program, arch| {
        let plan = |winograd| {
            let plan = program.plan(&Planner::new(arch).with_winograd(&program.steps, winograd)).unwrap();
            assert_eq!(Vec::from_iter(plan.algorithms.iter().flatten()), vec![&winograd; count]);
            plan
        };
        Winograd::ALL.map(plan).into()
    }
}

fn both_forms_are_right_with_any_padding_and_epilogue_beside_other_layers(devices: Devices) {
    let (mut graph, x) = with_input(&[2, 20, 7, 9]);
    let uneven = convolve(&mut graph, x, 36, 1, [[3, 1, 1, 0, 0], [3, 1, 1, 3, 0]]);
    let sums = convolve(&mut graph, x, 20, 1, [SAME; 2]);
    let residual = graph.map(Arithmetic::Add, sums, x).unwrap();
    let activated = graph.activate(Function::Silu, residual).unwrap();
    let direct = convolve(&mut graph, x, 8, 1, [POINT; 2]);
    // It reads one part of a concatenation, and writes another.
    let later = convolve(&mut graph, activated, 16, 1, [SAME; 2]);
    let rectified = graph.clamp(later, Clamp::RELU).unwrap();
    let joined = graph.concat(vec![direct, activated, rectified], 1).unwrap();
    assert_right(devices, &finished(graph, &[uneven, joined]), F32, &by_each_form(3));
}

fn many_tiles_and_filters_take_several_rounds(devices: Devices) {
    let (mut graph, x) = with_input(&[1, 16, 41, 38]);
    let y = convolve(&mut graph, x, 148, 1, [SAME; 2]);
    assert_right(devices, &finished(graph, &[y]), F32, &by_each_form(1));
}

fn an_input_that_is_not_finite_or_that_overflows_a_transform_reaches_only_its_own_windows(devices: Devices) {
    let sizes = [1, 16, 10, 10];
    let not_finite = [(0, f64::INFINITY), (345, f64::NAN), (1578, f64::NEG_INFINITY), (1579, f64::INFINITY)];
    for planted in [&not_finite[..], &[(33, 3e38), (35, 3e38), (53, -3e38)]] {
        let mut values = Tensor::seeded(&sizes, 1, 1.0).values();
        planted.iter().for_each(|&(at, value)| values[at] = value);
        let (mut graph, x) = with_values(Tensor::new(&sizes, values, false));
        let y = convolve(&mut graph, x, 20, 1, [SAME; 2]);
        assert_right(devices, &finished(graph, &[y]), F32, &by_each_form(1));
    }
}

fn an_infinity_keeps_the_sign_of_a_tiny_tap_and_is_nan_at_a_zero_one(devices: Devices) {
    let (sizes, filter_sizes) = ([1, 16, 8, 8], [16, 16, 3, 3]);
    let [mut values, mut weights] =
        [sizes, filter_sizes].map(|sizes| Tensor::seeded(&sizes, 1, 1.0).values());
    values[27] = f64::INFINITY;
    for taps in weights.chunks_mut(9) {
        (taps[4], taps[5]) = (1e-12 * taps[4], 0.0);
    }
    let (mut graph, x) = with_values(Tensor::new(&sizes, values, false));
    let filters = Filters::new(Tensor::new(&filter_sizes, weights, false), 1).unwrap();
    let y = graph.convolve(x, window(&graph, x, [SAME; 2], false), filters).unwrap();
    assert_right(devices, &finished(graph, &[y]), F32, &by_each_form(1));
}

#[test]
fn the_planner_takes_it_only_on_the_cpu_in_f32_and_within_the_weights_budget() {
    let model = Model::built_in("vgg16-net").unwrap();
    let graph = model.graph(&model.at_batch(1).unwrap(), None).unwrap();
    let algorithms = |arch: Arch, dtype| planned(&lowered(&graph, dtype), &arch).remove(0).algorithms;
    let cpu = Arch::Cpu(CpuArch { isa: Isa::Avx2, threads: 2, l2_bytes: 512 << 10 });
    // The first layer has three channels.
    assert_eq!(algorithms(cpu, F32).iter().flatten().count(), 12);
    for (arch, dtype) in [(cpu, F16), (Arch::Gpu(GpuArch::named("gfx942").unwrap()), F32)] {
        assert_eq!(algorithms(arch, dtype).iter().flatten().count(), 0);
    }

    let (mut graph, mut x) = with_input(&[1, 512, 28, 28]);
    for _ in 0..6 {
        x = convolve(&mut graph, x, 512, 1, [SAME; 2]);
    }
    let plan = planned(&lowered(&finished(graph, &[x]), F32), &cpu).remove(0);
    let taps: usize = plan.algorithms.iter().flatten().map(|winograd| winograd.gemms() + 1 - 9).sum();
    assert!((20..=6 * 9 / 2).contains(&taps), "{:?}", plan.algorithms);
}
