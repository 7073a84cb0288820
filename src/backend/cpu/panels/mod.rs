//! The f32 kernels whose B is packed in panels ahead of time: convolutions, directly or by Winograd's algorithm, and
//! the persistent RNN. A panel has `PANEL` columns, row after row, so its layout is the same for any instruction set.

mod direct;
mod im2col;
mod microkernel;
mod outliers;
pub mod persistent;
mod product;
mod transforms;
mod winograd;

use super::gemm::Block;
use super::simd::Vector;
use super::work::Work;
use crate::kernels::cpu::PANEL;

/// The scratch that the kernels need.
pub const SCRATCH_BYTES: usize = {
    let (direct, winograd) = (size_of::<direct::Scratch>(), size_of::<winograd::Scratch>());
    if direct > winograd { direct } else { winograd }
};

/// One row of a panel, which is one cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; PANEL]);

/// One block of a launch of convolutions.
///
/// # Safety
/// As for `Kernel`, on a CPU with the vector's instructions.
pub unsafe fn convolve<V: Vector<Scalar = f32>>(work: &Work) {
    // SAFETY: the caller's promise, and any bits are valid in either scratch.
    unsafe {
        let block = Block::find(work, work.block, PANEL).expect("only experts have spare blocks");
        let window = block.window.expect("a convolution has a window");
        match window.winograd {
            0 => V::enable(
                #[inline(always)]
                || direct::convolve::<V>(&block, window, work.scratch_as(), work.l2_bytes),
            ),
            2 => winograd::convolve::<V, 4>(&block, window, work.scratch_as(), work.l2_bytes),
            _ => winograd::convolve::<V, 6>(&block, window, work.scratch_as(), work.l2_bytes),
        }
    }
}
