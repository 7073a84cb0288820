//! The 8-bit floats.

use super::Dtype;

/// One format. Its codes from 0 to `top` are the finite magnitudes, in rising order.
#[derive(Clone, Copy)]
pub struct Minifloat {
    mantissa_bits: i32,
    bias: i32,
    top: u8,
    /// Whether the code of -0 is its NaN.
    is_fnuz: bool,
}

impl Minifloat {
    pub fn of(dtype: Dtype) -> Self {
        let (mantissa_bits, bias, top, is_fnuz) = match dtype {
            Dtype::Fp8 => (3, 7, 0x7e, false),
            Dtype::Bf8 => (2, 15, 0x7b, false),
            Dtype::Fp8Fnuz => (3, 8, 0x7f, true),
            Dtype::Bf8Fnuz => (2, 16, 0x7f, true),
            _ => unreachable!("{dtype} is no 8-bit float"),
        };
        Self { mantissa_bits, bias, top, is_fnuz }
    }

    pub fn largest(self) -> f64 {
        self.decode(self.top)
    }

    /// E5M2's infinities read as NaN.
    pub fn decode(self, code: u8) -> f64 {
        let size = code & 0x7f;
        if size > self.top || (self.is_fnuz && code == 0x80) {
            return f64::NAN;
        }
        let (exponent, unit) = (i32::from(size >> self.mantissa_bits), 1 << self.mantissa_bits);
        let mantissa = i32::from(size) % unit + if exponent > 0 { unit } else { 0 };
        let value = f64::from(mantissa) * 2f64.powi(exponent.max(1) - self.bias - self.mantissa_bits);
        if code > size { -value } else { value }
    }

    /// To the nearest, and what is too large to the largest.
    pub fn encode(self, value: f64) -> u8 {
        let own_exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let exponent = own_exponent.clamp(1 - self.bias, self.bias + 1);
        let steps = (value.abs() * 2f64.powi(self.mantissa_bits - exponent)).round_ties_even();
        let size =
            (steps + f64::from((exponent + self.bias - 1) << self.mantissa_bits)).min(self.top.into()) as u8;
        if value < 0.0 && size > 0 { size | 0x80 } else { size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_has_its_published_range_and_every_code_comes_back() {
        for (dtype, largest, least) in [
            (Dtype::Fp8, 448.0, -9),
            (Dtype::Bf8, 57344.0, -16),
            (Dtype::Fp8Fnuz, 240.0, -10),
            (Dtype::Bf8Fnuz, 57344.0, -17),
        ] {
            let format = Minifloat::of(dtype);
            assert_eq!((format.largest(), format.decode(1)), (largest, 2f64.powi(least)));
            assert_eq!(format.decode(format.encode(-1e9)), -largest);
            for code in (0..=255).filter(|&code| code != 0x80 && !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code) * 1.01), code, "{dtype}");
            }
        }
    }
}
