//! Runs networks on the same devices as the GEMM tests, and compares them with the f64 reference.

mod fusion;
mod planted;
mod recurrent;
mod winograd;

use std::sync::Arc;

use super::built_in::seeded_filters;
use super::*;
use crate::arch::Arch;
use crate::backend::Queue;
use crate::exec::Executable;
use crate::exec::tests::devices::{Devices, device_tests};
use crate::harness::reference::evaluate;
use crate::kernels::Loop;
use crate::plan::{Planner, SequencePlan};
use crate::problem::Dtype::{Bf16, F16, F32};
use crate::problem::{
    Arithmetic, Clamp, ConvAxis, Dtype, Function, LrnParameters, Op, Pooling, Rnn, Tensor, Window,
};

const TYPES: [Dtype; 3] = [F32, F16, Bf16];
const MEAN: Pooling = Pooling::Mean { counts_padding: true };

/// A window along one axis: taps, stride, dilation, and the padding before and after.
type AxisSpec = [usize; 5];
const POINT: AxisSpec = [1, 1, 1, 0, 0];
const SAME: AxisSpec = [3, 1, 1, 1, 1];

device_tests!(
    every_kernel_convolves_with_any_window_whole_or_split,
    the_other_layers_are_right_on_channels_that_fill_no_vector,
    an_input_that_is_not_finite_reaches_only_its_own_windows_and_group,
    concatenations_that_grow_as_densenets_do_copy_nothing,
);

fn with_values(values: Tensor) -> (Graph, Id) {
    let mut graph = Graph::default();
    let given = InputSpec { sizes: values.sizes().to_vec(), values: Some(values) };
    let input = graph.input(&given).unwrap();
    (graph, input)
}

fn with_input(sizes: &[usize]) -> (Graph, Id) {
    with_values(Tensor::seeded(sizes, 99, 1.0))
}

fn lowered(graph: &Graph, dtype: Dtype) -> Program {
    graph.lower(ImageLayout::Vectorized, dtype).unwrap()
}

fn window(graph: &Graph, x: Id, axes: [AxisSpec; 2], rounds_up: bool) -> Window {
    Window([0, 1].map(|axis| {
        let ([taps, stride, dilation, before, after], inputs) = (axes[axis], graph.sizes(x)[2 + axis]);
        ConvAxis { inputs, taps, stride, dilation, padding: [before, after], rounds_up }
    }))
}

fn convolve(graph: &mut Graph, x: Id, count: usize, groups: usize, axes: [AxisSpec; 2]) -> Id {
    let sizes = [count, graph.sizes(x)[1] / groups, axes[0][0], axes[1][0]];
    let filters = seeded_filters(&sizes, groups, graph.layers.len() as u64).unwrap();
    graph.convolve(x, window(graph, x, axes, false), filters).unwrap()
}

fn seeded_rnn(rnn: Rnn, steps: usize, batch: usize, lengths: &[i32]) -> SeededRnn {
    SeededRnn { rnn, has_bias: true, steps, batch, lengths: lengths.into() }
}

fn finished(mut graph: Graph, outputs: &[Id]) -> Graph {
    outputs.iter().for_each(|&id| graph.output("y", id).unwrap());
    graph.fused()
}

/// The graph's inputs. Those whose values it does not know are seeded.
fn inputs(graph: &Graph, dtype: Dtype) -> impl Iterator<Item = Vec<u8>> {
    let seeded = |id| Tensor::seeded(graph.sizes(id), 90 + id as u64, 1.0);
    graph.inputs.iter().map(move |&id| graph.known(id).cloned().unwrap_or(seeded(id)).to_bytes(dtype))
}

fn values(bytes: Vec<u8>, dtype: Dtype) -> Vec<f64> {
    Tensor::of_bytes(&[bytes.len() / dtype.bytes()], bytes.into(), dtype).values()
}

/// Runs the plan twice from poisoned memory, and checks that both runs give the same bits.
fn outputs(graph: &Graph, program: &Program, plan: &SequencePlan, queue: &Arc<Queue>) -> Vec<Vec<f64>> {
    let dtype = program.dtype;
    let inputs = Vec::from_iter(inputs(graph, dtype).map(|bytes| queue.upload(&bytes).unwrap()));
    let poison = |&id: &Id| Tensor::scalar(f64::NAN).broadcast(graph.sizes(id)).to_bytes(dtype);
    let buffers = Vec::from_iter(graph.outputs.iter().map(|id| queue.upload(&poison(id)).unwrap()));
    let memory = program.allocate(queue, &inputs, &buffers).unwrap();
    let executable = Executable::bind_network(plan, queue, &memory.storages).unwrap().recorded().unwrap();
    let [first, second] = [(); 2].map(|()| {
        queue.fill(&memory.scratch, dtype.poison()).and_then(|()| executable.poison_scratch()).unwrap();
        executable.run().unwrap();
        Vec::from_iter(buffers.iter().map(|buffer| queue.download(buffer).unwrap()))
    });
    assert!(first == second);
    first.into_iter().map(|bytes| values(bytes, dtype)).collect()
}

/// Gives the plans to try on a device.
type Plans<'a> = &'a dyn Fn(&Program, &Arch) -> Vec<SequencePlan>;

/// The reference rounds wherever the kernels do.
fn assert_right(devices: Devices, graph: &Graph, dtype: Dtype, plans: Plans) {
    let program = lowered(graph, dtype);
    let given = inputs(graph, dtype).map(|bytes| values(bytes, dtype));
    let references = evaluate(graph, Some(dtype), given.collect());
    let relative_tolerance = match dtype {
        F32 => 4e-6,
        F16 => 2f64.powi(-9),
        _ => 2f64.powi(-6),
    };
    for (arch, queue) in devices.open(dtype) {
        for plan in plans(&program, &arch) {
            let products = plan.launches.iter().filter_map(|launch| launch.products.as_ref());
            let mut kernels = Vec::from_iter(products.map(|products| products.choice().to_string()));
            kernels.extend(plan.recurrences().map(|recurrence| recurrence.choice().to_string()));
            let outputs = outputs(graph, &program, &plan, &queue);
            for (number, (actual, expected)) in outputs.iter().zip(&references).enumerate() {
                let largest = expected.iter().filter(|x| x.is_finite()).fold(0f64, |max, x| max.max(x.abs()));
                let is_right = |x: f64, y: f64| {
                    x == y || (x - y).abs() <= relative_tolerance * largest || (x.is_nan() && y.is_nan())
                };
                let wrong = actual.iter().zip(expected).enumerate().find(|&(_, (&x, &y))| !is_right(x, y));
                assert_eq!(wrong, None, "output {number} in {dtype} on {} by {kernels:?}", arch.name());
            }
        }
    }
}

fn planned(program: &Program, arch: &Arch) -> Vec<SequencePlan> {
    vec![program.plan(&Planner::new(arch)).unwrap()]
}

fn by_every_kernel(max_slice_k: u32) -> impl Fn(&Program, &Arch) -> Vec<SequencePlan> {
    move |program, arch| {
        SequencePlan::all_with_max_slice_k(&program.steps, &program.levels, program.dtype, arch, max_slice_k)
    }
}

fn every_kernel_convolves_with_any_window_whole_or_split(devices: Devices) {
    let (mut graph, x) = with_input(&[2, 24, 9, 8]);
    let wide = convolve(&mut graph, x, 136, 1, [POINT, [2, 1, 1, 1, 0]]);
    let strided = convolve(&mut graph, x, 10, 1, [[3, 2, 2, 3, 0], [2, 3, 1, 0, 1]]);
    let grouped = convolve(&mut graph, x, 48, 6, [SAME, POINT]);
    let sums = convolve(&mut graph, x, 24, 1, [POINT, SAME]);
    let residual = graph.map(Arithmetic::Add, sums, x).unwrap();
    let clamped = graph.clamp(residual, Clamp { min: -0.5, max: 1.5 }).unwrap();
    let depthwise = convolve(&mut graph, x, 24, 24, [SAME; 2]);
    let pooled = graph.pool(x, window(&graph, x, [SAME; 2], false), Pooling::Max).unwrap();
    let joined = graph.concat(vec![grouped, clamped, depthwise, pooled], 1).unwrap();
    let graph = finished(graph, &[wide, strided, joined]);
    let unsplit = u32::MAX;
    for (dtype, max_slice_k) in [(F32, unsplit), (F32, 64), (F16, 64), (Bf16, unsplit)] {
        assert_right(devices, &graph, dtype, &by_every_kernel(max_slice_k));
    }
}

fn the_other_layers_are_right_on_channels_that_fill_no_vector(devices: Devices) {
    let (mut graph, x) = with_input(&[2, 5, 11, 7]);
    let rounded = graph.pool(x, window(&graph, x, [[3, 2, 1, 1, 0], [2, 2, 2, 1, 1]], true), MEAN).unwrap();
    let global = graph.reduce(x, &[2, 3], Pooling::Max).unwrap();
    let across = graph.reduce(x, &[0, 2], MEAN).unwrap();
    let mut add = |op| graph.add(op, vec![x], graph.sizes(x).to_vec(), Clamp::NONE).unwrap();
    let normalised = add(Op::Lrn(LrnParameters { neighbours: [1, 2], bias: 1.5, scale: 0.4, power: 0.75 }));
    let softmax = add(Op::Softmax { axis: 2, is_logarithmic: false });
    let log_softmax = add(Op::Softmax { axis: 1, is_logarithmic: true });
    let [tanh, sigmoid] = [Function::Tanh, Function::Sigmoid].map(|map| graph.activate(map, x).unwrap());
    let (depthwise, narrow) =
        (convolve(&mut graph, x, 5, 5, [SAME; 2]), convolve(&mut graph, x, 3, 1, [SAME; 2]));
    let joined = graph.concat(vec![narrow, normalised, softmax, depthwise, narrow], 1).unwrap();
    let reversed = graph.slice(joined, 3, 6, 4, -2).unwrap();
    let pad = Op::Pad { before: vec![0, 1, 0, 2], fill: 0.25 };
    let padded = graph.add(pad, vec![reversed], vec![2, 23, 12, 6], Clamp::NONE).unwrap();
    let last = convolve(&mut graph, padded, 7, 1, [POINT; 2]);
    let graph = finished(graph, &[rounded, global, across, joined, last, tanh, sigmoid, log_softmax]);
    TYPES.into_iter().for_each(|dtype| assert_right(devices, &graph, dtype, &planned));
}

fn an_input_that_is_not_finite_reaches_only_its_own_windows_and_group(devices: Devices) {
    let sizes = [1, 6, 5, 5];
    let mut values = Tensor::seeded(&sizes, 1, 1.0).values();
    (values[0], values[149]) = (f64::INFINITY, f64::NAN);
    let (mut graph, x) = with_values(Tensor::new(&sizes, values, false));
    let grouped = convolve(&mut graph, x, 9, 3, [SAME; 2]);
    let rectified = graph.clamp(grouped, Clamp::RELU).unwrap();
    let pooled = graph.pool(x, window(&graph, x, [SAME; 2], false), Pooling::Max).unwrap();
    let after = convolve(&mut graph, grouped, 3, 3, [POINT; 2]);
    let graph = finished(graph, &[rectified, pooled, after]);
    TYPES.into_iter().for_each(|dtype| assert_right(devices, &graph, dtype, &by_every_kernel(32)));
}

#[test]
fn scaling_a_residual_and_a_clamp_go_into_the_later_convolution_unless_another_layer_reads_between() {
    for is_read_between in [false, true] {
        let (mut graph, x) = with_input(&[1, 8, 4, 4]);
        let (first, shortcut) =
            (convolve(&mut graph, x, 8, 1, [SAME; 2]), convolve(&mut graph, x, 8, 1, [POINT; 2]));
        let (second, scales) =
            (convolve(&mut graph, first, 8, 1, [SAME; 2]), graph.by_channel(vec![2.0; 8], 4));
        let scaled = graph.map(Arithmetic::Multiply, scales, second).unwrap();
        let sum = graph.map(Arithmetic::Add, shortcut, scaled).unwrap();
        let y = graph.clamp(sum, Clamp::RELU).unwrap();
        let layers = finished(graph, &[y, second][..1 + usize::from(is_read_between)]).layers;
        let last = layers.last().unwrap();
        assert_eq!((layers.len(), last.clamp), (if is_read_between { 5 } else { 3 }, Clamp::RELU));
        assert!(is_read_between || last.inputs == [first, shortcut]);
    }
}

fn concatenations_that_grow_as_densenets_do_copy_nothing(devices: Devices) {
    let (mut graph, x) = with_input(&[2, 8, 4, 4]);
    let mut features = vec![convolve(&mut graph, x, 8, 1, [POINT; 2])];
    for _ in 0..4 {
        let joined = graph.concat(features.clone(), 1).unwrap();
        features.push(convolve(&mut graph, joined, 16, 1, [SAME; 2]));
    }
    let graph = finished(graph, &features[4..]);
    let copies = lowered(&graph, F16).steps.iter().filter(|step| step.op.window().is_none()).count();
    assert_eq!(copies, 2, "the input's and the output's");
    assert_right(devices, &graph, F16, &planned);
}

#[test]
fn googlenet_takes_two_launches_for_each_module_and_reuses_its_memory() {
    let model = Model::built_in("googlenet-net").unwrap();
    let program = lowered(&model.graph(&model.at_batch(1).unwrap(), None).unwrap(), F32);
    let widths = Vec::from_iter(program.products().map(|group| group.len()));
    assert_eq!(widths, [&[1; 3][..], &[3; 18], &[1]].concat());
    let launches = &planned(&program, &Arch::Gpu(crate::arch::GpuArch::named("sm_90a").unwrap()))[0].launches;
    let count = |main_loop| launches.iter().filter(|launch| launch.entry.main_loop == main_loop).count();
    assert_eq!((launches.len(), count(Loop::Map), count(Loop::Channelwise)), (28, 1, 5));
    // The first convolution's output, and the largest tensor that is alive beside it.
    assert_eq!(program.scratch_bytes, 4 * (64 * 112 * 112 + 64 * 56 * 56));
}
