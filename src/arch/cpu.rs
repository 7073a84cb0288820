//! What the planner needs to know about a CPU.

/// The instruction sets that the CPU's kernels are compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isa {
    /// Plain code, for any CPU.
    Portable,
    Neon,
    /// With FMA and F16C.
    Avx2,
    Avx512,
    Avx512Bf16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CpuArch {
    pub isa: Isa,
    pub threads: u32,
    /// The size of one core's L2.
    pub l2_bytes: usize,
}

impl Isa {
    const ALL: [Self; 5] = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512, Self::Avx512Bf16];

    pub fn name(self) -> &'static str {
        ["portable", "neon", "avx2", "avx512", "avx512bf16"][self as usize]
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let unknown = || format!("`{name}` is not one of {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|isa| isa.name() == name).ok_or_else(unknown)
    }

    pub fn vector_bytes(self) -> u32 {
        match self {
            Self::Portable | Self::Neon => 16,
            Self::Avx2 => 32,
            Self::Avx512 | Self::Avx512Bf16 => 64,
        }
    }
}
