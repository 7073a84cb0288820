//! Finds outputs that share memory with anything else in their launch.

use crate::error::{Error, Result};
use crate::plan::Addresses;
use crate::problem::{Gemm, Operands};

/// The bytes of one operand of a member: within `start..end`, the first `width` of every `period`.
#[derive(Clone, Copy)]
pub struct Footprint {
    member: usize,
    name: &'static str,
    start: usize,
    end: usize,
    period: usize,
    width: usize,
}

impl Footprint {
    /// Those that span any `elements`. `weights` is `gemm`, or for experts what `weights_of` gives.
    pub fn all(
        member: usize,
        weights: &Gemm,
        gemm: &Gemm,
        at: Addresses,
        elements: Operands<usize>,
    ) -> impl Iterator<Item = Self> + use<> {
        let solid = |name, start: usize, bytes: usize| Self {
            member,
            name,
            start,
            end: start.saturating_add(bytes),
            period: 1,
            width: 1,
        };
        let (own, is_shared_out) = (gemm.stored().zip(gemm.strides()), weights.count() != gemm.count());
        let all = Operands::NAMES.zip(at.operands).zip(elements.zip(gemm.types())).zip(own);
        let matrices = all.map(|(((name, start), (elements, dtype)), (stored, stride))| {
            let whole = solid(name, start.addr(), elements * dtype.bytes());
            let width = if elements == 0 || (is_shared_out && name == "B") {
                return whole;
            } else if gemm.count() == 1 || stride % stored.leading == 0 {
                stored.length
            } else if gemm.are_side_by_side(stored, stride) {
                (gemm.count() - 1) * stride + stored.length
            } else {
                return whole;
            };
            Self { period: stored.leading * dtype.bytes(), width: width * dtype.bytes(), ..whole }
        });
        let bias = solid("the bias", at.bias.addr(), weights.bias_elements() * gemm.types().c.bytes());
        matrices.into_array().into_iter().chain([bias]).filter(|footprint| footprint.start < footprint.end)
    }

    /// Whether it takes other columns of the same rows as one that starts no later.
    fn is_beside(&self, earlier: &Self) -> bool {
        let column = (self.start - earlier.start) % earlier.period;
        let stays_in_step = self.period == earlier.period || self.end - self.start <= self.width;
        stays_in_step && earlier.width <= column && column + self.width <= earlier.period
    }
}

pub fn require_apart(mut footprints: Vec<Footprint>) -> Result<()> {
    footprints.sort_unstable_by_key(|footprint| footprint.start);
    // Those that reach as far as the one in hand. Inputs may overlap, so many of them cost nothing.
    let (mut outputs, mut inputs) = (Vec::<Footprint>::new(), Vec::new());
    for footprint in footprints {
        let is_output = footprint.name == "C";
        for earlier in [&mut outputs, &mut inputs].into_iter().take(1 + usize::from(is_output)) {
            earlier.retain(|other| other.end > footprint.start);
            if let Some(other) = earlier.iter().find(|other| !footprint.is_beside(other)) {
                return Err(Error::Invalid(format!(
                    "{} of product {} overlaps {} of product {}. An output may lie among another operand's rows only \
                     where both have the same leading dimension and other columns",
                    footprint.name, footprint.member, other.name, other.member
                )));
            }
        }
        if is_output { &mut outputs } else { &mut inputs }.push(footprint);
    }
    Ok(())
}
