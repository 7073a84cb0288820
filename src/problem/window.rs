//! The geometry of a convolution's or a pool's window.

/// How the window moves along the height or the width. `taps` is the kernel size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
pub struct ConvAxis {
    pub inputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before the first input, and after the last.
    pub padding: [usize; 2],
    /// ONNX's `ceil_mode`: whether the last window may hang over the end of the padding.
    pub rounds_up: bool,
}

impl ConvAxis {
    /// A single window that covers all inputs.
    pub fn whole(inputs: usize) -> Self {
        Self { inputs, taps: inputs, stride: 1, dilation: 1, padding: [0; 2], rounds_up: false }
    }

    /// Validates the geometry. The caller has already limited every field to 2^30.
    pub fn checked(self) -> Result<Self, String> {
        if [self.taps, self.stride, self.dilation].contains(&0) {
            Err("a window, stride or dilation is 0".into())
        } else if self.extent() > self.padded() + if self.rounds_up { self.stride - 1 } else { 0 } {
            Err("the window is larger than the padded input".into())
        } else {
            Ok(self)
        }
    }

    /// The dilated kernel size.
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
        // No window may start in the trailing padding.
        let max = (self.padding[0] + self.inputs).div_ceil(self.stride);
        max.min((self.padded() + self.stride - 1 - self.extent()) / self.stride + 1)
    }

    /// How far the last window reaches past the last input.
    #[cfg(feature = "harness")]
    pub fn overhang(&self) -> usize {
        ((self.outputs() - 1) * self.stride + self.extent()).saturating_sub(self.padding[0] + self.inputs)
    }
}

/// The vertical axis and the horizontal one. A 1D input is an image that is one pixel high.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "harness", derive(serde::Serialize, serde::Deserialize))]
pub struct Window(pub [ConvAxis; 2]);

impl Window {
    /// Takes up to two axes. Missing ones have size 1.
    pub fn of(axes: &[ConvAxis]) -> Self {
        let mut both = [ConvAxis::whole(1); 2];
        both[2 - axes.len()..].copy_from_slice(axes);
        Self(both)
    }

    pub fn whole(sizes: &[usize]) -> Self {
        Self::of(&Vec::from_iter(sizes.iter().map(|&size| ConvAxis::whole(size))))
    }

    pub fn taps(&self) -> usize {
        self.0[0].taps * self.0[1].taps
    }

    /// The number of output pixels in one image.
    pub fn outputs(&self) -> usize {
        self.0[0].outputs() * self.0[1].outputs()
    }

    /// Whether one window covers the whole input, as in a fully connected layer.
    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|axis| axis.taps == axis.inputs && axis.padding == [0; 2])
    }

    /// Whether this is a 1x1 window with stride 1 and no padding.
    #[cfg(feature = "harness")]
    pub fn is_pointwise(&self) -> bool {
        self.0.iter().all(|axis| axis.taps == 1 && axis.stride == 1 && axis.padding == [0; 2])
    }
}
