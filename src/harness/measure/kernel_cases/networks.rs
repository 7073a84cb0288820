//! The cases of a network's kernels. Their tensors are laid out as the kernel wants them, so that no other kernel has
//! to copy any.

use std::fmt::Display;

use super::case::{Case, Finding, run_twice};
use super::gemms::long_k;
use crate::arch::Arch;
use crate::error::Result;
use crate::exec::Executable;
use crate::harness::reference::network::Network;
use crate::kernels::Entry;
use crate::net::{Graph, Id, ImageLayout, InputSpec, Program, seeded_filters};
use crate::plan::{LaunchShape, LayerLaunch, Planner, SequencePlan};
use crate::problem::{
    Arithmetic, Clamp, ConvAxis, Dtype, Function, Integer, LrnParameters, Op, Pooling, Tensor, Unary, Window,
    Winograd,
};

/// A window along one axis: taps, stride, dilation, and the padding before and after.
type Axis = [usize; 5];
const POINT: Axis = [1, 1, 1, 0, 0];
const SAME: Axis = [3, 1, 1, 1, 1];
const STRIDED: Axis = [3, 2, 2, 3, 0];

fn kernels_of(launch: &LayerLaunch) -> Vec<&'static Entry> {
    let stepwise = launch.recurrence.iter().filter(|recurrence| recurrence.tiling.is_none());
    let gemms = stepwise.flat_map(|recurrence| &recurrence.products).map(|gemm| gemm.entry);
    gemms.chain([launch.entry]).collect()
}

pub fn network_case(name: impl Display, graph: Graph, program: Program, plan: SequencePlan) -> Case {
    let kernels = Vec::from_iter(plan.launches.iter().flat_map(kernels_of));
    Case::new((program.dtype, name), kernels, move |queue| {
        let (network, operands) = Network::of_graph(graph.clone(), program.dtype)?;
        let resident = operands.upload(queue.clone())?;
        let [inputs, outputs] = network.buffers(&resident)?;
        let memory = program.allocate(queue, &inputs, &outputs)?;
        let bound = Executable::bind_network(&plan, queue, &memory.storages)?;
        if let Some(tiling) = plan.recurrences().find_map(|recurrence| recurrence.tiling)
            && bound.stepwise_layers() > 0
        {
            return Ok(Finding::Lacking(format!("the device has no exchange {}", tiling.exchange)));
        }
        run_twice(
            &resident,
            || bound.poison_scratch().and_then(|()| bound.run()),
            |output| network.check(output),
        )
    })
}

pub fn input(graph: &mut Graph, sizes: &[usize]) -> Result<Id> {
    graph.input(&InputSpec { sizes: sizes.into(), values: None })
}

/// A graph whose input and outputs are images with channels last. `layers` adds what is between them.
fn on_images(sizes: [usize; 4], layers: impl FnOnce(&mut Graph, Id) -> Result<Vec<Id>>) -> Result<Graph> {
    let mut graph = Graph::default();
    let stored = input(&mut graph, &sizes)?;
    let image = graph.transpose(stored, vec![0, 3, 1, 2])?;
    for output in layers(&mut graph, image)? {
        let stored = graph.transpose(output, vec![0, 2, 3, 1])?;
        graph.output("y", stored)?;
    }
    Ok(graph)
}

fn window(graph: &Graph, image: Id, axes: [Axis; 2]) -> Window {
    Window([0, 1].map(|axis| {
        let ([taps, stride, dilation, before, after], inputs) = (axes[axis], graph.sizes(image)[2 + axis]);
        ConvAxis { inputs, taps, stride, dilation, padding: [before, after], rounds_up: false }
    }))
}

fn convolve(graph: &mut Graph, image: Id, count: usize, groups: usize, axes: [Axis; 2]) -> Result<Id> {
    let sizes = [count, graph.sizes(image)[1] / groups, axes[0][0], axes[1][0]];
    let filters = seeded_filters(&sizes, groups, graph.layers.len() as u64)?;
    graph.convolve(image, window(graph, image, axes), filters)
}

/// Makes the last layer, a convolution, add `residual`, and activate and clamp its output.
fn fuse_epilogue(graph: &mut Graph, residual: Id) {
    let layer = graph.layers.last_mut().expect("a convolution was just added");
    layer.inputs.push(residual);
    layer.activation = Function::Gelu.into();
    layer.clamp = Clamp { min: -0.1, max: 1.5 };
}

pub fn convolutions(
    entry: &'static Entry,
    dtypes: &[Dtype],
    arch: &Arch,
    planner: &Planner,
) -> Result<Vec<Case>> {
    let channels = long_k(entry, arch).div_ceil(9).next_multiple_of(16);
    // Only HIP's and CUDA's convolutions take pools into their launch.
    let takes_pools = arch.gpu().is_some_and(|gpu| !gpu.family.is_opencl());
    let with_edges = |LaunchShape { tile, .. }| {
        on_images([2, (tile.rows as usize / 10) + 1, 5, channels], |graph, x| {
            let wide = convolve(graph, x, tile.cols as usize + 8, 1, [SAME; 2])?;
            let with_residual = convolve(graph, x, channels, 1, [POINT, SAME])?;
            fuse_epilogue(graph, x);
            let grouped = convolve(graph, x, 32, 2, [SAME, STRIDED])?;
            let pooled = takes_pools.then(|| graph.pool(x, window(graph, x, [SAME; 2]), Pooling::Max));
            Ok([wide, with_residual, grouped].into_iter().chain(pooled.transpose()?).collect())
        })
    };
    // These channels fill no vector, so the map kernel pads them.
    let padded = on_images([1, 5, 4, 3], |graph, x| Ok(vec![convolve(graph, x, 5, 1, [SAME; 2])?]))?;
    let case = |name: String, graph: Graph, shape, dtype| {
        let program = graph.lower(ImageLayout::Vectorized, dtype)?;
        let steps = (program.steps.clone(), &program.levels[..]);
        let plan = planner.plan_steps_forced(shape, &[1, 2, 3], steps, dtype)?;
        Ok(network_case(name, graph, program, plan))
    };
    let (shapes, mut all) = (planner.launch_shapes(entry), Vec::new());
    for &dtype in dtypes {
        for &shape in &shapes {
            all.push(case(shape.to_string(), with_edges(shape)?, shape, dtype));
        }
        all.push(case(format!("{}, 3 channels", shapes[0]), padded.clone(), shapes[0], dtype));
    }
    // The CPU's kernel has Winograd's transforms within it.
    let fused = arch.gpu().is_none().then(|| winograd(planner)).transpose()?;
    all.into_iter().chain(fused.into_iter().flatten().map(Ok)).collect()
}

/// Each form of Winograd's algorithm, on images that end within a tile.
pub fn winograd(planner: &Planner) -> Result<Vec<Case>> {
    let graph = on_images([2, 7, 9, 20], |graph, x| {
        let unpadded = convolve(graph, x, 36, 1, [[3, 1, 1, 0, 0], [3, 1, 1, 2, 0]])?;
        let with_residual = convolve(graph, x, 20, 1, [SAME; 2])?;
        fuse_epilogue(graph, x);
        Ok(vec![unpadded, with_residual])
    })?;
    let program = graph.lower(ImageLayout::Vectorized, Dtype::F32)?;
    let case = |winograd| {
        let plan = program.plan(&planner.with_winograd(&program.steps, winograd))?;
        Ok(network_case(winograd, graph.clone(), program.clone(), plan))
    };
    Winograd::ALL.into_iter().map(case).collect()
}

/// A case for each type, as the planner plans it.
fn planned(name: &str, graph: &Graph, dtypes: &[Dtype], planner: &Planner) -> Result<Vec<Case>> {
    let case = |&dtype: &Dtype| {
        let program = graph.lower(ImageLayout::Vectorized, dtype)?;
        let plan = program.plan(planner)?;
        Ok(network_case(name, graph.clone(), program, plan))
    };
    dtypes.iter().map(case).collect()
}

pub fn channelwise(dtypes: &[Dtype], planner: &Planner) -> Result<Vec<Case>> {
    let graph = on_images([2, 11, 7, 24], |graph, x| {
        let strided = window(graph, x, [[3, 2, 1, 1, 0], [2, 2, 2, 1, 1]]);
        let means = [true, false].map(|counts_padding| Pooling::Mean { counts_padding });
        let pools = [Pooling::Max, means[0], means[1]].map(|pooling| graph.pool(x, strided, pooling));
        // Several lanes share a window this large.
        let global = graph.reduce(x, &[2, 3], means[1]);
        let depthwise = convolve(graph, x, 24, 24, [SAME; 2]);
        fuse_epilogue(graph, x);
        pools.into_iter().chain([global, depthwise]).collect()
    })?;
    planned("pools and a depthwise convolution", &graph, dtypes, planner)
}

/// Every function of the point-wise table but for rounding, and the other layers of the map kernel.
pub fn maps(dtypes: &[Dtype], planner: &Planner) -> Result<Vec<Case>> {
    let (mut graph, sizes) = (Graph::default(), vec![2, 5, 3, 70]);
    let (x, by_channel) = (input(&mut graph, &sizes)?, graph.by_channel(vec![0.5, -1.0, 2.0, 1.5, -4.0], 4));
    let (positive, mut outputs) = (graph.activate(Function::Exp, x)?, Vec::new());
    for &function in Function::ALL {
        let is_total = [-0.5, 0.0].iter().all(|&x| Unary::from(function).apply(x).is_finite());
        outputs.push(graph.activate(function, if is_total { x } else { positive })?);
    }
    for &arithmetic in Arithmetic::ALL.iter().filter(|arithmetic| arithmetic.rounding().is_none()) {
        let is_total = arithmetic.apply(-0.5, 0.5, 0.0).is_finite();
        outputs.push(match arithmetic {
            Arithmetic::Copy => graph.clamp(x, Clamp::RELU)?,
            Arithmetic::Select => {
                let is_less = graph.map(Arithmetic::Less, x, by_channel)?;
                graph.select(is_less, x, positive)?
            }
            _ => graph.map(arithmetic, if is_total { x } else { positive }, by_channel)?,
        });
    }
    let along_rows = [1, 2].map(|seed| graph.add_constant(Tensor::seeded(&[70], seed, 1.0)));
    for (op, inputs) in [
        (Op::Lrn(LrnParameters { neighbours: [1, 2], bias: 1.5, scale: 0.4, power: 0.75 }), vec![x]),
        (Op::Softmax { axis: 3, is_logarithmic: false }, vec![x, along_rows[0]]),
        (Op::Softmax { axis: 1, is_logarithmic: true }, vec![x]),
        (Op::LayerNorm { epsilon: 1e-5 }, vec![x, along_rows[0], along_rows[1]]),
    ] {
        outputs.push(graph.add(op, inputs, sizes.clone(), Clamp::NONE)?);
    }
    let pad = Op::Pad { before: vec![0, 1, 0, 2], fill: 0.25 };
    outputs.push(graph.add(pad, vec![x], vec![2, 6, 4, 73], Clamp::NONE)?);
    outputs.push(graph.transpose(x, vec![3, 0, 2, 1])?);
    let [tokens, taps] = [1, 2].map(|taps| InputSpec { sizes: vec![7, taps], values: None });
    let (tokens, taps) = (
        graph.integer_input(&tokens, Integer::I64, false)?,
        graph.integer_input(&taps, Integer::I32, false)?,
    );
    let weights = graph.add_constant(Tensor::seeded(&[7, 2], 3, 1.0));
    outputs.extend([graph.look_up(x, 1, tokens, None)?, graph.look_up(x, 3, taps, Some(weights))?]);
    for output in outputs {
        let floats = graph.convert(output, None)?;
        graph.output("y", floats)?;
    }
    planned("point-wise functions, normalisations, gathers and copies", &graph, dtypes, planner)
}
