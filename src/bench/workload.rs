//! A group's random operands.

use std::sync::Arc;

use rayon::prelude::*;

use crate::device::{Buffer, Queue};
use crate::error::Result;
use crate::ops::Views;
use crate::problem::{Dtype, Gemm, Numbers, Operands};

/// All of a group's As in one arena, and likewise its Bs and Cs. The group is row-major, and has one type.
pub struct Workload {
    pub group: Vec<Gemm>,
    pub offsets: Vec<Operands<usize>>,
    pub a: Numbers,
    pub b: Numbers,
    /// Before each call: poison, but for the elements that a beta scales.
    pub c: Numbers,
}

/// A workload in one device's memory.
pub struct Resident<'a> {
    workload: &'a Workload,
    pub queue: Arc<Queue>,
    pub arenas: Operands<Buffer<u8>>,
}

impl Workload {
    /// Operands are uniform in (-1, 1), and the same in every run.
    pub fn new(group: &[Gemm]) -> Self {
        let ((offsets, lens), types) = (Self::lay_out(group), Self::types(group));
        let (mut c, mut random) = (Numbers::poisoned(types.c, lens.c), fastrand::Rng::with_seed(3 << 60));
        for (gemm, offsets) in group.iter().zip(&offsets).filter(|(gemm, _)| gemm.product().beta != 0.0) {
            for start in rows_of_c(gemm, offsets.c) {
                (start..start + gemm.n()).for_each(|index| c.set(index, uniform(&mut random)));
            }
        }
        let (a, b) = (filled(types.a, lens.a, 1 << 60), filled(types.b, lens.b, 2 << 60));
        Self { group: group.to_vec(), offsets, a, b, c }
    }

    pub fn types(group: &[Gemm]) -> Operands<Dtype> {
        group.first().map(Gemm::types).unwrap_or_default()
    }

    /// Each member's offsets, and the arenas' lengths. Members start on 256 bytes, as separate allocations would,
    /// so that no library loses its aligned kernels. An empty member gets no room: nothing may read it.
    pub fn lay_out(group: &[Gemm]) -> (Vec<Operands<usize>>, Operands<usize>) {
        let mut ends = Operands::<usize>::default();
        let place = |gemm: &Gemm| {
            if gemm.is_empty() {
                return ends;
            }
            let starts = ends.zip(gemm.types()).map(|(end, dtype)| end.next_multiple_of(256 / dtype.bytes()));
            ends = starts.zip(gemm.elements()).map(|(start, len)| start + len);
            starts
        };
        (group.iter().map(place).collect(), ends)
    }

    /// Whether a call's result depends on the one before.
    pub fn accumulates(&self) -> bool {
        self.group.iter().any(|gemm| gemm.product().beta != 0.0 && !gemm.is_empty())
    }

    pub fn upload(&self, queue: Arc<Queue>) -> Result<Resident<'_>> {
        let (a, b) = (queue.upload(self.a.bytes())?, queue.upload(self.b.bytes())?);
        let arenas = Operands { a, b, c: Buffer::new(&queue.device, self.c.bytes().len())? };
        Ok(Resident { workload: self, queue, arenas })
    }
}

/// Where each row of each of a member's products starts.
pub fn rows_of_c(gemm: &Gemm, first: usize) -> impl Iterator<Item = usize> + use<> {
    let (rows, stride, leading) =
        (if gemm.is_empty() { 0 } else { gemm.m() }, gemm.strides().c, gemm.stored().c.leading);
    (0..gemm.count() * rows).map(move |row| first + row / rows * stride + row % rows * leading)
}

impl Resident<'_> {
    pub fn members(&self) -> Result<Vec<Views>> {
        let types = Workload::types(&self.workload.group);
        let views = |&offsets: &Operands<usize>| {
            let all = self.arenas.as_ref().zip(offsets.zip(types));
            let Operands { a, b, c } =
                all.map(|(arena, (offset, dtype))| arena.slice(offset * dtype.bytes()..));
            Ok(Views { operands: Operands { a: a?, b: b?, c: c? }, bias: None })
        };
        self.workload.offsets.iter().map(views).collect()
    }

    /// C after `compute`, from the workload's own. Where that is all poison, nothing waits before `compute`.
    pub fn output_of(&self, compute: impl FnOnce() -> Result<()>) -> Result<Numbers> {
        let (mut output, c) = (self.workload.c.clone(), &self.arenas.c);
        if self.workload.accumulates() {
            self.queue.write(c, output.bytes())?;
        } else {
            self.queue.fill(c, Numbers::POISON)?;
        }
        compute()?;
        self.queue.read(c, output.bytes_mut()).map(|()| output)
    }
}

/// Drawn in f64, so that small values have full mantissas too.
fn uniform(random: &mut fastrand::Rng) -> f64 {
    2.0 * random.f64() - 1.0
}

fn filled(dtype: Dtype, len: usize, seed: u64) -> Numbers {
    let mut numbers = Numbers::poisoned(dtype, len);
    numbers.bytes_mut().par_chunks_mut(dtype.bytes() << 16).enumerate().for_each(|(chunk, bytes)| {
        let mut random = fastrand::Rng::with_seed(seed + chunk as u64);
        (0..bytes.len() / dtype.bytes()).for_each(|index| dtype.write(bytes, index, uniform(&mut random)));
    });
    numbers
}
