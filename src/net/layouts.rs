//! Chooses the order in memory of each value that is free to have any, so that its readers need no copy.

use std::collections::HashMap;

use super::graph::{Graph, Id};
use crate::problem::{Dtype, Layer, Layout, Op, Placement, View};

/// The memory layout that convolutions and pools need for their images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageLayout {
    /// For our kernels: channels last and padded to whole 16-byte vectors, with any stride between pixels.
    Vectorized,
    /// For the vendors' libraries: NCHW or NHWC, with no padding.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only baselines use it"))]
    Packed { is_channels_last: bool },
}

impl ImageLayout {
    /// A tensor's layout and its number of padding channels. Ranks other than 2 to 4 are row-major.
    pub fn layout(self, sizes: &[usize], dtype: Dtype) -> (Layout, usize) {
        let padding = match (self, sizes.len()) {
            (Self::Vectorized, 2..=4) => sizes[1].next_multiple_of(dtype.vector_elements()) - sizes[1],
            (Self::Packed { is_channels_last: true }, 2..=4) => 0,
            _ => return (Layout::dense(sizes), 0),
        };
        (Layout::channels_last(sizes, sizes[1] + padding), padding)
    }

    /// Whether a convolution or pool can read and write this place without a copy.
    pub fn is_image(self, place: &Placement, dtype: Dtype) -> bool {
        let Placement { layout, .. } = place;
        match self {
            Self::Vectorized => place.pixel_stride(dtype.vector_elements()).is_some(),
            Self::Packed { .. } => {
                layout.has_strides_of(&self.layout(&layout.sizes, dtype).0)
                    && (layout.offset as usize).is_multiple_of(dtype.vector_elements())
            }
        }
    }
}

/// A value that has none is row-major.
#[derive(Debug, Clone)]
pub enum Preference {
    Image,
    /// What makes a view of it an image, or row-major. It has no gaps.
    Order(Layout),
}

impl ImageLayout {
    pub(super) fn without_padding(self, sizes: &[usize]) -> Layout {
        match (self, sizes.len()) {
            (Self::Vectorized | Self::Packed { is_channels_last: true }, 2..=4) => {
                Layout::channels_last(sizes, sizes[1])
            }
            _ => Layout::dense(sizes),
        }
    }
}

impl Graph {
    /// What a value's readers need comes first. Otherwise whatever is computed from an image stays one.
    pub(super) fn preferences(&self, images: ImageLayout) -> HashMap<Id, Preference> {
        let mut preferences = HashMap::new();
        for Layer { op, inputs, output, .. } in self.layers.iter().rev() {
            if op.window().is_some() {
                preferences.extend(inputs.iter().map(|&id| (id, Preference::Image)));
            } else if let Op::View(view) = op
                && let Some(before) =
                    self.preference_before(view, [inputs[0], *output], preferences.get(output), images)
            {
                preferences.entry(inputs[0]).or_insert(before);
            }
        }
        for Layer { op, inputs, output, .. } in &self.layers {
            let is_image = |&id: &Id| {
                matches!(preferences.get(&id), Some(Preference::Image))
                    && self.sizes(id).len() == self.sizes(*output).len()
            };
            let keeps_images = matches!(
                op,
                Op::Map(_)
                    | Op::Concat(_)
                    | Op::Pad { .. }
                    | Op::Gather { .. }
                    | Op::Lrn(_)
                    | Op::View(View::Slice { .. })
            );
            if op.window().is_some() {
                preferences.insert(*output, Preference::Image);
            } else if keeps_images && inputs.iter().any(is_image) {
                preferences.entry(*output).or_insert(Preference::Image);
            }
        }
        preferences.retain(|&id, _| self.integer(id).is_none());
        preferences
    }

    /// The preference of a view's input, given that of its output.
    fn preference_before(
        &self,
        view: &View,
        [input, output]: [Id; 2],
        after: Option<&Preference>,
        images: ImageLayout,
    ) -> Option<Preference> {
        let (before, sizes) = (self.sizes(input), self.sizes(output));
        let layout = match (after, view) {
            (Some(Preference::Image), View::Slice { .. }) => return Some(Preference::Image),
            (Some(Preference::Image), _) => images.without_padding(sizes),
            (Some(Preference::Order(layout)), _) => layout.clone(),
            (None, View::Reshape) if images.without_padding(before).reshaped(sizes).is_none() => {
                Layout::dense(sizes)
            }
            (None, _) => return None,
        };
        layout.viewed(&view.inverse()?, before).map(Preference::Order)
    }
}
