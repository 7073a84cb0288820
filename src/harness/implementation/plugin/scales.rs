//! A group's scales as plug-ins get them: contiguous along K, with no padding.

use std::rc::Rc;

use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::{ALIGNMENT, BoundProblem};
use crate::harness::reference::{Scales, output_scales};
use crate::problem::{Gemm, Scale};

/// The bytes of all the scales. Those of one operand follow each other, so that a grouped kernel can take them as one
/// array.
pub struct ScaleImage {
    bytes: Vec<u8>,
    /// For each problem, where the scales of A, B, C and D start.
    offsets: Rc<[[Option<usize>; 4]]>,
}

/// An image on a device.
pub struct DeviceScales {
    buffer: Option<Buffer<u8>>,
    offsets: Rc<[[Option<usize>; 4]]>,
}

/// The scales of one problem's A or B. Each product of a batch has its own.
pub struct InputScales {
    pub kind: Scale,
    pub first: *const u8,
    /// How many there are along the rows of op(A) or the columns of op(B), and along K.
    pub counts: [usize; 2],
    /// How many rows, and how many elements along K, share one.
    pub block: [usize; 2],
}

/// One problem's scales of A, B, C and D.
fn bytes_of(gemm: &Gemm) -> [Option<Vec<u8>>; 4] {
    let [a, b] = Scales::of_inputs(gemm).map(|scales| {
        let scales = scales?;
        let [rows, ks] = scales.counts;
        let mut bytes = vec![0; rows * ks * scales.kind.bytes()];
        (0..rows * ks).for_each(|at| scales.write(&mut bytes, at, [at / ks, at % ks]));
        Some(bytes.repeat(gemm.count()))
    });
    let [c, d] = output_scales(gemm).map(|scale| scale.to_ne_bytes().to_vec());
    [a, b, gemm.scaling().has_c.then_some(c), gemm.scaling().has_d.then_some(d)]
}

impl ScaleImage {
    pub fn of(problems: &[BoundProblem]) -> Self {
        let all = Vec::from_iter(problems.iter().map(|problem| bytes_of(&problem.gemm)));
        let (mut bytes, mut offsets) = (Vec::new(), vec![[None; 4]; problems.len()]);
        for operand in 0..4 {
            for ((scales, offsets), problem) in all.iter().zip(&mut offsets).zip(problems) {
                let Some(scales) = &scales[operand] else { continue };
                let scaling = problem.gemm.scaling();
                let size = [scaling.a, scaling.b, None, None][operand].map_or(size_of::<f32>(), Scale::bytes);
                bytes.resize(bytes.len().next_multiple_of(size), 0);
                offsets[operand] = Some(bytes.len());
                bytes.extend(scales);
            }
            bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        }
        Self { bytes, offsets: offsets.into() }
    }

    pub fn upload(&self, queue: &Queue) -> Result<DeviceScales> {
        let buffer = (!self.bytes.is_empty()).then(|| queue.upload(&self.bytes)).transpose()?;
        Ok(DeviceScales { buffer, offsets: self.offsets.clone() })
    }
}

impl DeviceScales {
    fn address(&self, problem: usize, operand: usize) -> Option<*const u8> {
        Some(self.buffer.as_ref()?.as_ptr().wrapping_add(self.offsets[problem][operand]?))
    }

    /// Those of A and B, for the problem with this index.
    pub fn of_inputs(&self, problem: usize, gemm: &Gemm) -> [Option<InputScales>; 2] {
        let (scaling, k) = (gemm.scaling(), gemm.k().max(1));
        [(0, scaling.a, gemm.m()), (1, scaling.b, gemm.n())].map(|(operand, kind, rows)| {
            let (kind, first) = (kind?, self.address(problem, operand)?);
            let whole = |size, all| if size == usize::MAX { all } else { size };
            let [block_rows, block_k] = kind.block();
            let block = [whole(block_rows, rows), whole(block_k, k)];
            Some(InputScales { kind, first, counts: kind.counts(rows, k), block })
        })
    }

    /// The one f32 of C, and that of D.
    pub fn of_output(&self, problem: usize) -> [Option<*const u8>; 2] {
        [2, 3].map(|operand| self.address(problem, operand))
    }
}
