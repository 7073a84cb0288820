//! A window that slides over an image.

use serde::{Deserialize, Serialize};

/// Along the height, or the width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConvAxis {
    pub inputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the first input, and after the last.
    pub padding: [usize; 2],
    /// Whether there is a last place where the window hangs over the padding's end.
    pub rounds_up: bool,
}

impl ConvAxis {
    /// One place, which takes in every input.
    pub fn whole(inputs: usize) -> Self {
        Self { inputs, taps: inputs, stride: 1, dilation: 1, padding: [0; 2], rounds_up: false }
    }

    /// Every number is at most 2^30.
    pub fn checked(self) -> Result<Self, String> {
        if [self.taps, self.stride, self.dilation].contains(&0) {
            Err("a window, stride or dilation is 0".into())
        } else if self.extent() > self.padded() + if self.rounds_up { self.stride - 1 } else { 0 } {
            Err("the window is larger than the padded input".into())
        } else {
            Ok(self)
        }
    }

    /// From its first tap to past its last.
    pub fn extent(&self) -> usize {
        self.dilation * self.taps.saturating_sub(1) + 1
    }

    pub fn padded(&self) -> usize {
        self.padding[0] + self.inputs + self.padding[1]
    }

    pub fn outputs(&self) -> usize {
        if !self.rounds_up {
            return (self.padded() - self.extent()) / self.stride + 1;
        }
        // No place may start in the padding at the end.
        let most = (self.padding[0] + self.inputs).div_ceil(self.stride);
        most.min((self.padded() + self.stride - 1 - self.extent()) / self.stride + 1)
    }

    /// How far its last place reaches past the last input.
    pub fn overhang(&self) -> usize {
        ((self.outputs() - 1) * self.stride + self.extent()).saturating_sub(self.padding[0] + self.inputs)
    }
}

/// Down, and across. A row of one dimension is an image that is one pixel high.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window(pub [ConvAxis; 2]);

impl Window {
    /// Of one or two dimensions, or of none.
    pub fn of(slides: &[ConvAxis]) -> Self {
        let mut both = [ConvAxis::whole(1); 2];
        both[2 - slides.len()..].copy_from_slice(slides);
        Self(both)
    }

    pub fn whole(sizes: &[usize]) -> Self {
        Self::of(&Vec::from_iter(sizes.iter().map(|&size| ConvAxis::whole(size))))
    }

    pub fn taps(&self) -> usize {
        self.0[0].taps * self.0[1].taps
    }

    /// Of one image.
    pub fn outputs(&self) -> usize {
        self.0[0].outputs() * self.0[1].outputs()
    }

    /// As a dense layer's is.
    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|slide| slide.taps == slide.inputs && slide.padding == [0; 2])
    }

    /// Whether each pixel is a window.
    pub fn is_pointwise(&self) -> bool {
        self.0.iter().all(|slide| slide.taps == 1 && slide.stride == 1 && slide.padding == [0; 2])
    }
}
