//! The inputs are small integers, so every result must equal a plain loop's exactly.

use std::ptr;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::backend::{Buffer, Queue, SharedBackend};
use crate::error::Error;
use crate::exec::tests::devices::opencl_devices;
use crate::plan::Planner;
use crate::plan::tests::seeded;
use crate::problem::{Dtype, Numbers};

/// A tensor with its axes in any order in memory, and poison in the gaps between its elements.
struct Tensor<const N: usize> {
    numbers: Numbers,
    view: Strided<N>,
    buffer: Buffer<u8>,
}

fn all_coords<const N: usize>(sizes: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    let coords = move |mut rest: usize| sizes.map(|size| (rest % size, rest /= size).0);
    (0..sizes.iter().product()).map(coords)
}

impl<const N: usize> Tensor<N> {
    /// `layout` seeds the strides, and 0 is row-major and dense. The fastest axis has gaps only with `has_gaps`.
    fn new(queue: &Queue, dtype: Dtype, sizes: [usize; N], layout: u64, has_gaps: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(layout);
        let (mut order, mut strides, mut length) = (std::array::from_fn::<_, N, _>(|i| N - 1 - i), [0; N], 1);
        if layout != 0 {
            random.shuffle(&mut order[..if has_gaps { N } else { 2 }]);
        }
        for (nth, axis) in order.into_iter().enumerate() {
            strides[axis] = length + usize::from(layout != 0 && (has_gaps || nth > 0) && random.u8(..3) == 0);
            length = strides[axis] * sizes[axis].max(1);
        }
        let mut numbers = Numbers::poisoned(dtype, length);
        let offset = |coords: [usize; N]| (0..N).map(|axis| coords[axis] * strides[axis]).sum();
        all_coords(sizes).for_each(|coords| numbers.set(offset(coords), random.i8(-3..=3).into()));
        let buffer = queue.upload(numbers.bytes()).unwrap();
        Self { numbers, view: Strided { start: buffer.as_ptr(), sizes, strides }, buffer }
    }

    fn offset(&self, coords: [usize; N]) -> usize {
        (0..N).map(|axis| coords[axis] * self.view.strides[axis]).sum()
    }

    fn at(&self, coords: [usize; N]) -> f64 {
        self.numbers.get(self.offset(coords))
    }

    fn assert_became(&self, queue: &Queue, wanted: impl Fn([usize; N]) -> f64) {
        let (mut expected, mut got) = (self.numbers.clone(), self.numbers.clone());
        all_coords(self.view.sizes).for_each(|coords| expected.set(self.offset(coords), wanted(coords)));
        queue.read(&self.buffer, got.bytes_mut()).unwrap();
        for at in 0..got.len() {
            let is_right = got.get(at) == expected.get(at)
                || [&got, &expected].iter().all(|numbers| numbers.are_poison(at..at + 1));
            assert!(is_right, "{} for {} at {at} of {:?}", got.get(at), expected.get(at), self.view);
        }
    }
}

fn executors() -> impl Iterator<Item = (StridedGemm, Arc<Queue>)> {
    let devices = opencl_devices().iter();
    devices.map(|device| {
        let backend: SharedBackend = device.clone();
        let planner = Box::leak(Box::new(Planner::new(backend.arch().unwrap())));
        (StridedGemm::new(device, planner), Queue::of(&backend))
    })
}

fn layouts() -> impl Strategy<Value = [u64; 3]> {
    prop_oneof![Just([0; 3]), any::<[u64; 3]>()]
}

fn assert_convolves(sizes: [usize; 4], plane: [usize; 2], windows: [[usize; 4]; 2], layouts: [u64; 3]) {
    let [images, groups, channels, filters] = sizes;
    let [taps, stride, padding, dilation] = [0, 1, 2, 3].map(|which| windows.map(|window| window[which]));
    let [height, width] = [0, 1]
        .map(|i| (plane[i] + 2 * padding[i]).saturating_sub((taps[i] - 1) * dilation[i]).div_ceil(stride[i]));
    let all_sizes = [
        [images, groups * channels, plane[0], plane[1]],
        [groups * filters, channels, taps[0], taps[1]],
        [images, groups * filters, height, width],
    ];
    for (gemm, queue) in executors() {
        for (which, pass) in [Pass::BackwardData, Pass::BackwardFilter, Pass::Forward].into_iter().enumerate()
        {
            let tensors = [0, 1, 2].map(|i| Tensor::new(&queue, Dtype::F32, all_sizes[i], layouts[i], true));
            let bias = Tensor::new(&queue, Dtype::F32, [groups * filters], 0, false);
            let mut sums = vec![0.0; tensors[which].numbers.len()];
            for [image, filter, y, x] in all_coords(all_sizes[2]) {
                for [channel, i, j] in all_coords([channels, taps[0], taps[1]]) {
                    let row = (y * stride[0] + i * dilation[0]).wrapping_sub(padding[0]);
                    let col = (x * stride[1] + j * dilation[1]).wrapping_sub(padding[1]);
                    let at = [
                        [image, filter / filters * channels + channel, row, col],
                        [filter, channel, i, j],
                        [image, filter, y, x],
                    ];
                    if row < plane[0] && col < plane[1] {
                        let others = (0..3).filter(|&other| other != which);
                        sums[tensors[which].offset(at[which])] +=
                            others.map(|i| tensors[i].at(at[i])).product::<f64>();
                    }
                }
            }
            let bias_at = |filter| if pass == Pass::Forward { bias.at([filter]) } else { 0.0 };
            let [input, filters, output] = tensors.each_ref().map(|tensor| tensor.view);
            let bias = bias.view.start;
            let conv = Convolution { input, filters, output, stride, padding, dilation, groups, bias };
            // SAFETY: each tensor has a buffer of its own.
            unsafe { gemm.convolve(Dtype::F32, &conv, pass) }.unwrap();
            let result = &tensors[which];
            result.assert_became(&queue, |coords| sums[result.offset(coords)] + bias_at(coords[1]));
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    #[ignore = "needs PoCL"]
    fn products_of_any_strides_are_exact(
        (count, m, n, k) in (1..3usize, 0..70usize, 0..70usize, prop_oneof![0..3usize, 1..150usize, Just(900)]),
        (alpha, beta) in prop::sample::select(&[(1.0, 0.0), (-2.0, 0.5), (0.0, 1.0)][..]),
        layouts in layouts(),
        is_broadcast: bool,
    ) {
        for (gemm, queue) in executors() {
            let tensor = |sizes, which: usize| Tensor::new(&queue, Dtype::F32, sizes, layouts[which], which < 2);
            let (mut a, b, c) = (tensor([count, m, k], 0), tensor([count, k, n], 1), tensor([count, m, n], 2));
            let bias = Tensor::new(&queue, Dtype::F32, [n], 0, false);
            if is_broadcast {
                a.view.strides[k % 3] = 0;
            }
            // SAFETY: each tensor has a buffer of its own.
            unsafe { gemm.multiply([Dtype::F32; 2], [a.view, b.view, c.view], [alpha, beta], bias.view.start) }.unwrap();
            c.assert_became(&queue, |[p, row, col]| {
                let sum: f64 = (0..k).map(|i| a.at([p, row, i]) * b.at([p, i, col])).sum();
                alpha * sum + beta * c.at([p, row, col]) + bias.at([col])
            });
        }
    }

    #[test]
    #[ignore = "needs PoCL"]
    fn convolutions_and_their_gradients_are_exact(
        sizes in [1..3usize, 1..3, 1..12, 1..12],
        plane in [1..12usize, 1..20],
        windows in [[1..4usize, 1..4, 0..3, 1..3], [1..5usize, 1..4, 0..3, 1..4]],
        layouts in layouts(),
    ) {
        assert_convolves(sizes, plane, windows, layouts);
    }
}

#[test]
#[ignore = "needs PoCL"]
fn convolutions_that_are_wide_large_in_k_aligned_or_empty_are_exact() {
    let (single, same) = ([1, 1, 0, 1], [3, 1, 1, 1]);
    assert_convolves([2, 1, 40, 132], [6, 12], [single; 2], [0; 3]);
    assert_convolves([1, 1, 64, 8], [4, 4], [same; 2], [0; 3]);
    assert_convolves([3, 1, 2, 4], [20, 36], [same; 2], [0; 3]);
    assert_convolves([2, 1, 4, 4], [8, 8], [[3, 1, 0, 1], single], [0; 3]);
    assert_convolves([0, 2, 3, 3], [5, 5], [same; 2], [0; 3]);
}

#[test]
#[ignore = "needs PoCL"]
fn mismatched_sizes_and_offsets_beyond_31_bits_are_refused() {
    let (gemm, _) = executors().next().unwrap();
    let view = |sizes, strides| Strided { start: ptr::null_mut(), sizes, strides };
    let (square, far) = (view([1, 2, 2], [4, 2, 1]), view([1, 2, 2], [0, 1 << 31, 1]));
    let refusal = |a| {
        // SAFETY: neither call gets as far as a launch.
        unsafe { gemm.multiply([Dtype::F32; 2], [a, square, square], [1.0, 0.0], ptr::null()) }.unwrap_err()
    };
    assert!(refusal(view([1, 2, 3], [6, 3, 1])).to_string().contains("[1, 2, 3] x [1, 2, 2]"));
    assert!(matches!(refusal(far), Error::Unsupported(_)));
}
