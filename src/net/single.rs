//! One convolution as a network, with seeded weights.

use serde::{Deserialize, Serialize};

use super::built_in::seeded_filters;
use super::graph::Graph;
use super::port::InputSpec;
use crate::error::Result;
use crate::problem::{Clamp, Window};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SeededConvolution {
    pub images: usize,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
    pub window: Window,
    pub has_bias: bool,
    pub has_relu: bool,
    /// Whether the input and the output are NHWC.
    pub are_channels_last: [bool; 2],
}

impl SeededConvolution {
    pub fn graph(&self) -> Result<Graph> {
        let (mut graph, [height, width]) = (Graph::default(), self.window.0);
        let (mut sizes, mut order) =
            (vec![self.images, self.channels, height.inputs, width.inputs], vec![0, 1, 2, 3]);
        if self.are_channels_last[0] {
            sizes[1..].rotate_left(1);
            order[1..].rotate_right(1);
        }
        let input = graph.input(&InputSpec { sizes, values: None })?;
        graph.name = "convolution".into();
        let sizes = [self.filters, self.channels / self.groups, height.taps, width.taps];
        let mut filters = seeded_filters(&sizes, self.groups, 0)?;
        if !self.has_bias {
            filters.shifts.fill(0.0);
        }
        let image = graph.transpose(input, order)?;
        let mut output = graph.convolve(image, self.window, filters)?;
        if self.has_relu {
            output = graph.clamp(output, Clamp::RELU)?;
        }
        if self.are_channels_last[1] {
            output = graph.transpose(output, vec![0, 2, 3, 1])?;
        }
        graph.output("output", output).map(|()| graph.fused())
    }

    /// A name such as `8x64x56x56.k128.3x3.s2.g2.nhwc.bias`.
    pub fn name(&self) -> String {
        let Self { images, channels, filters, groups, has_bias, has_relu, .. } = *self;
        let [height, width] = self.window.0;
        let input = format!("{images}x{channels}x{}x{}", height.inputs, width.inputs);
        let mut name = format!("{input}.k{filters}.{}x{}", height.taps, width.taps);
        for (letter, number) in [('s', height.stride), ('d', height.dilation), ('g', groups)] {
            name.extend((number > 1).then(|| format!(".{letter}{number}")));
        }
        let flags = [(self.are_channels_last[0], ".nhwc"), (has_bias, ".bias"), (has_relu, ".relu")];
        name.extend(flags.map(|(has, word)| if has { word } else { "" }));
        name
    }
}
