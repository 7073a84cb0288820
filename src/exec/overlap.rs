//! Finds outputs that share memory with anything else in their launch.

use crate::error::{Error, Result};
use crate::plan::Addresses;
use crate::problem::{Gemm, Operands};

/// The bytes of one operand of a problem, which lie within `start..end`.
#[derive(Clone, Copy)]
pub struct Footprint {
    problem: usize,
    name: &'static str,
    start: usize,
    end: usize,
    /// The pattern of its rows, and that of its products. Each alone covers every byte of the operand.
    patterns: [Pattern; 2],
}

/// The first `width` bytes of every `period`.
#[derive(Clone, Copy)]
struct Pattern {
    period: usize,
    width: usize,
}

impl Footprint {
    /// The footprints of a problem's operands, except empty ones. `weights` is `gemm`, or for experts `gemm.expert_weights`.
    pub fn all(
        problem: usize,
        weights: &Gemm,
        gemm: &Gemm,
        at: Addresses,
        elements: Operands<usize>,
    ) -> impl Iterator<Item = Self> + use<> {
        let contiguous = |name, start: usize, bytes: usize| {
            let patterns = [Pattern { period: bytes, width: bytes }; 2];
            Self { problem, name, start, end: start.saturating_add(bytes), patterns }
        };
        let (layouts, is_experts) = (gemm.stored().zip(gemm.strides()), weights.count() != gemm.count());
        let all = Operands::NAMES.zip(at.operands).zip(elements.zip(gemm.stored_dtypes())).zip(layouts);
        let matrices = all.map(|(((name, start), (elements, dtype)), (stored, stride))| {
            let mut footprint = contiguous(name, start.addr(), elements * dtype.bytes());
            if elements == 0 || (is_experts && name == "B") {
                return footprint;
            }
            let pattern =
                |period, width| Pattern { period: period * dtype.bytes(), width: width * dtype.bytes() };
            if gemm.count() == 1 || stride % stored.leading == 0 {
                footprint.patterns[0] = pattern(stored.leading, stored.length);
            } else if gemm.is_interleaved(stored, stride) {
                footprint.patterns[0] = pattern(stored.leading, (gemm.count() - 1) * stride + stored.length);
            }
            if gemm.count() > 1 && stride > 0 {
                footprint.patterns[1] = pattern(stride, stored.span());
            }
            footprint
        });
        let bias =
            contiguous("the bias", at.bias.addr(), weights.bias_elements() * gemm.stored_dtypes().c.bytes());
        matrices.into_array().into_iter().chain([bias]).filter(|footprint| footprint.start < footprint.end)
    }

    /// Whether it lies wholly in the gaps of a footprint that starts no later.
    fn fits_gaps_of(&self, earlier: &Self) -> bool {
        earlier.patterns.iter().zip(self.patterns).any(|(theirs, ours)| {
            let width = if ours.period == theirs.period { ours.width } else { self.end - self.start };
            let offset = (self.start - earlier.start) % theirs.period;
            theirs.width <= offset && offset + width <= theirs.period
        })
    }
}

pub fn require_disjoint(mut footprints: Vec<Footprint>) -> Result<()> {
    footprints.sort_unstable_by_key(|footprint| footprint.start);
    // The earlier footprints that reach the current one. Inputs may overlap, so only outputs are compared with them.
    let (mut outputs, mut inputs) = (Vec::<Footprint>::new(), Vec::new());
    for footprint in footprints {
        let is_output = footprint.name == "C";
        for earlier in [&mut outputs, &mut inputs].into_iter().take(1 + usize::from(is_output)) {
            earlier.retain(|other| other.end > footprint.start);
            if let Some(other) = earlier.iter().find(|other| !footprint.fits_gaps_of(other)) {
                return Err(Error::Invalid(format!(
                    "{} of product {} overlaps {} of product {}. An output may lie in another operand's gaps only \
                     where both have the same leading dimension or the same stride",
                    footprint.name, footprint.problem, other.name, other.problem
                )));
            }
        }
        if is_output { &mut outputs } else { &mut inputs }.push(footprint);
    }
    Ok(())
}
