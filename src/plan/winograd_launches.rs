//! A GPU's launches for a level's convolutions by Winograd's algorithm.

use super::sequence::{LayerLaunch, UntiledStep};
use super::{Planner, SequencePlan, WinogradShape};
use crate::error::Result;
use crate::kernels::Loop;
use crate::problem::{Dtype, Winograd};

/// The floats that each layer's matrices are aligned to, as allocations are.
const ALIGNMENT: usize = 64;

impl Planner {
    /// Appends three launches: the transform of the layers' inputs, their batches of GEMMs as one group, and the
    /// transform of the sums, with the epilogue. Each layer comes with the index of its step.
    pub(super) fn append_winograd(
        &self,
        sequence: &mut SequencePlan,
        layers: &[(usize, WinogradShape, Winograd)],
    ) -> Result<()> {
        let mut end = 0;
        for &(step, shape, winograd) in layers {
            sequence.transformed[step] = shape.transformed(winograd).map(|floats| {
                let next = end + floats.next_multiple_of(ALIGNMENT) * size_of::<f32>();
                std::mem::replace(&mut end, next)
            });
        }
        sequence.transformed_bytes = sequence.transformed_bytes.max(end);
        let transform = |transforms_sums: bool| {
            let untiled = layers.iter().map(|&(step, shape, winograd)| {
                let items = shape.transformed(winograd)[usize::from(transforms_sums)] / winograd.gemms();
                (step, UntiledStep::transform(items, winograd))
            });
            let mut launch = LayerLaunch { transforms_sums, ..self.empty_launch(Loop::Winograd, Dtype::F32) };
            self.append_untiled(&mut launch, untiled.collect(), sequence).map(|()| launch)
        };
        let gemms =
            layers.iter().map(|(_, shape, winograd)| shape.batch(*winograd)).collect::<Result<Vec<_>>>()?;
        let products = LayerLaunch::of(self.plan(&gemms)?, layers.iter().map(|&(step, ..)| step).collect());
        let launches = [transform(false)?, products, transform(true)?];
        sequence.launches.extend(launches);
        Ok(())
    }
}
