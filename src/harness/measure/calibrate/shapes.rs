//! The random shapes that calibration times. None comes from a suite, so every suite is unseen.

use fastrand::Rng;

use crate::harness::measure::launch_timing::Launch;
use crate::harness::workload::NetworkSpec;
use crate::net::{SeededConvolution, SeededRnn};
use crate::plan::{KernelSet, Work};
use crate::problem::{Cell, ConvAxis, Gemm, Product, Rnn, Window};

const MAX_PROBLEMS: f64 = 48.0;
/// These limits keep a shape's operands quick to make.
const MAX_SIDE: f64 = 8192.0;
const MAX_CHANNELS: f64 = 512.0;
const MAX_HIDDEN: f64 = 1536.0;

fn log_uniform(random: &mut Rng, min: f64, max: f64) -> f64 {
    min * (max / min).powf(random.f64())
}

/// Three sizes whose product is `volume`. Each is within `spread` times of the cube's side, before they are rescaled.
fn sides(random: &mut Rng, volume: f64, spread: f64) -> [f64; 3] {
    let shares = [(); 3].map(|()| log_uniform(random, spread.recip(), spread));
    shares.map(|share| share * (volume / shares.iter().product::<f64>()).cbrt())
}

fn rounded(size: f64, multiple: usize, max: f64) -> usize {
    ((size.min(max) / multiple as f64).round() as usize).max(1) * multiple
}

/// A launch of about this much work.
pub fn draw(set: KernelSet, flop: f64, random: &mut Rng) -> Launch {
    let layer =
        |network| Launch::Layer { network, dtype: set.dtype, index: usize::from(set.work == Work::Rnns) };
    match set.work {
        Work::Gemms => {
            let products = products(flop / 2.0, random).into_iter();
            Launch::Gemms(
                products
                    .map(|product| Gemm::of(product, set.dtype).expect("its sizes are limited"))
                    .collect(),
            )
        }
        Work::Convolutions => layer(NetworkSpec::Logged(convolution(flop / 2.0, random))),
        Work::Rnns => layer(NetworkSpec::Rnn(rnn(flop / 2.0, random))),
    }
}

fn products(volume: f64, random: &mut Rng) -> Vec<Product> {
    let problems = if random.f64() < 0.3 { 1 } else { log_uniform(random, 2.0, MAX_PROBLEMS) as usize };
    let count = if random.f64() < 0.15 { log_uniform(random, 2.0, 256.0) as usize } else { 1 };
    let typical = sides(random, volume / (problems * count) as f64, 4.0);
    // Each of these is the same throughout a group, as it is in a model.
    let multiples = [(); 3].map(|()| if random.f64() < 0.6 { 16 } else { 1 });
    let (trans_a, trans_b) = (random.f64() < 0.1, random.f64() < 0.3);
    let skinny_side = (random.f64() < 0.12).then(|| random.usize(..2));
    let product = |_| {
        let mut sizes =
            [0, 1, 2].map(|at| rounded(typical[at] * log_uniform(random, 0.5, 2.0), multiples[at], MAX_SIDE));
        skinny_side.inspect(|&at| sizes[at] = random.usize(1..=8));
        Product::new(sizes[0], sizes[1], sizes[2]).count(count).trans_a(trans_a).trans_b(trans_b)
    };
    (0..problems).map(product).collect()
}

fn convolution(volume: f64, random: &mut Rng) -> SeededConvolution {
    let taps = random.choice([1, 1, 3, 3, 3, 5]).expect("there is a choice");
    let [_, filters, k] = sides(random, volume / 4.0, 3.0);
    let [filters, channels] =
        [filters / 2.0, 2.0 * k / (taps * taps) as f64].map(|size| rounded(size, 16, MAX_CHANNELS));
    let pixels = volume / (filters * channels * taps * taps) as f64;
    let stride = if random.f64() < 0.15 { 2 } else { 1 };
    let inputs = stride * rounded(pixels.sqrt(), 1, 448.0).max(taps);
    let axis = ConvAxis { taps, stride, padding: [taps / 2; 2], ..ConvAxis::whole(inputs) };
    SeededConvolution {
        images: 1,
        channels,
        filters,
        groups: 1,
        window: Window([axis; 2]),
        has_bias: true,
        has_relu: true,
        are_channels_last: [true; 2],
    }
}

fn rnn(volume: f64, random: &mut Rng) -> SeededRnn {
    let cells = [Cell::Lstm, Cell::Lstm, Cell::Gru, Cell::GruResetBefore, Cell::Tanh];
    let cell = random.choice(cells).expect("there is a choice");
    let (steps, batch) = (log_uniform(random, 8.0, 48.0) as usize, log_uniform(random, 1.0, 65.0) as usize);
    let hidden = rounded((volume / (cell.gates() * steps * batch) as f64).sqrt(), 16, MAX_HIDDEN);
    // The projection is not timed, so its input is small.
    SeededRnn { rnn: Rnn::new(cell, 8, hidden), has_bias: true, steps, batch, lengths: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Arch, GpuArch};
    use crate::plan::{Planner, Subject};

    #[test]
    fn every_shape_can_be_planned_and_is_the_work_that_was_asked_for() {
        let arch = Arch::Gpu(GpuArch::named("gfx942").unwrap());
        let (planner, mut random) = (Planner::new(arch), Rng::with_seed(0));
        for set in KernelSet::all(&arch) {
            for flop in [1.0, 1e4, 1e6, 1e8] {
                let subject = draw(set, flop, &mut random).subject(&planner).unwrap();
                assert_eq!(matches!(subject, Subject::Recurrence(_)), set.work == Work::Rnns);
                let kernel = planner.configurations(&subject)[0].entry();
                assert_eq!(kernel.is_convolution, set.work == Work::Convolutions, "{set}");
            }
        }
    }
}
