//! Every point-wise function of a network. To add one, give it a line here: the ONNX reader, constant folding, and the
//! kernels of every backend are generated from this table.
//!
//! A formula is compiled as Rust, C++ and OpenCL C. It may use arithmetic, comparisons, `&&`, `||`, literals with a
//! decimal point, and the primitives of `exact.rs`. Truth is 1 and falsehood 0.

/// Calls the macro `$generate` with the table. An entry has its ONNX operator, or "", and then that operator's
/// attributes for `alpha` and `beta`, with their defaults.
macro_rules! with_pointwise_table {
    ($generate:ident) => {
        $generate! {
            functions of (x, alpha, beta) {
                Identity "" => x;
                Sigmoid "Sigmoid" => sigmoid(x);
                Tanh "Tanh" => tanh(x);
                Silu "Swish" ("alpha" = 1.0) => x * sigmoid(alpha * x);
                HardSigmoid "HardSigmoid" ("alpha" = 0.2, "beta" = 0.5) => clamped(alpha * x + beta, 0.0, 1.0);
                HardSwish "HardSwish" => x * clamped(x * (1.0 / 6.0) + 0.5, 0.0, 1.0);
                LeakyRelu "LeakyRelu" ("alpha" = 0.01) => choose(x < 0.0, alpha * x, x);
                Elu "Elu" ("alpha" = 1.0) => choose(x < 0.0, alpha * (exp(x) - 1.0), x);
                Gelu "Gelu" => x * normal_cdf(x);
                GeluTanh "" => x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x));
                Erf "Erf" => erf(x);
                Exp "Exp" => exp(x);
                Log "Log" => log(x);
                Sqrt "Sqrt" => sqrt(x);
                Reciprocal "Reciprocal" => reciprocal(x);
                Negate "Neg" => -x;
                Abs "Abs" => fabs(x);
                Floor "Floor" => floor(x);
                Ceil "Ceil" => -floor(-x);
                Not "Not" => choose(x == 0.0, 1.0, 0.0);
                IsNan "IsNaN" => choose(x != x, 1.0, 0.0);
                NanToZero "" => choose(x != x, 0.0, x);
            }
            arithmetic of (x, y, z) {
                Copy "" => x;
                Add "Add" => x + y + z;
                Subtract "Sub" => x - y;
                Multiply "Mul" => x * y + z;
                Divide "Div" => x / y;
                Power "Pow" => pow(x, y);
                Max "Max" => max_or_nan(x, y);
                Min "Min" => -max_or_nan(-x, -y);
                PRelu "PRelu" => choose(x < 0.0, x * y, x);
                Equal "Equal" => choose(x == y, 1.0, 0.0);
                Less "Less" => choose(x < y, 1.0, 0.0);
                LessOrEqual "LessOrEqual" => choose(x <= y, 1.0, 0.0);
                Greater "Greater" => choose(x > y, 1.0, 0.0);
                GreaterOrEqual "GreaterOrEqual" => choose(x >= y, 1.0, 0.0);
                And "And" => choose(x != 0.0 && y != 0.0, 1.0, 0.0);
                Or "Or" => choose(x != 0.0 || y != 0.0, 1.0, 0.0);
                Select "Where" => choose(x != 0.0, y, z);
                RoundToF16 "" => round_to_f16(x);
                RoundToBf16 "" => round_to_bf16(x);
            }
        }
    };
}

pub(crate) use with_pointwise_table;
