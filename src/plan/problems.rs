use std::sync::Arc;

use super::shape::Shape;
use crate::arch::{Arch, Precision};
use crate::error::Result;
use crate::kernels::Element;
use crate::problem::Gemm;

/// The planner's input: a group's non-empty problems, with their indices, by descending K.
pub struct Problems {
    pub group: Arc<[Gemm]>,
    pub list: Vec<(usize, Shape)>,
    pub element: Element,
    /// The precision that this architecture uses for `element`.
    pub precision: Precision,
    /// The minimum memory traffic. A convolution's is less than its implicit GEMM's.
    pub bytes: f32,
    pub convolves: bool,
}

impl Problems {
    /// All problems of the group must have the same type.
    pub fn of(group: &[Gemm], arch: &Arch) -> Result<Self> {
        let (element, is_amd) =
            (Element::of_group(group)?, arch.gpu().is_some_and(|gpu| gpu.family.is_amd()));
        let shapes: Vec<_> = group.iter().map(|gemm| Shape::of(gemm, is_amd)).collect();
        // For equal K, problems that fill the largest tiles come first, since their blocks run longest.
        let key = |(index, shape): (usize, &Shape)| {
            (!((u64::from(shape.k) << 16) + u64::from(shape.m.min(128) * shape.n.min(128))), index)
        };
        let mut keys: Vec<_> =
            shapes.iter().enumerate().filter(|&(index, _)| !group[index].is_empty()).map(key).collect();
        keys.sort_unstable_by_key(|&(key, _)| key);
        Ok(Self {
            group: group.into(),
            element,
            list: keys.iter().map(|&(_, index)| (index, shapes[index])).collect(),
            precision: arch.effective_precision(element.precision),
            bytes: group.iter().map(Gemm::bytes).sum::<f64>() as f32,
            convolves: false,
        })
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.list.iter().map(|(_, shape)| shape)
    }
}
