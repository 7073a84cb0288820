//! The implementations, and the libraries behind them, as users name them.

use std::fmt;
use std::path::PathBuf;

use super::cpu::{CpuLibrary, Drive, LIBRARIES};
use crate::arch::{Family, Precision, Vendor};
use crate::backend::{DeviceInfo, opencl};
use crate::harness::store::{MODELLED_GPU, conda_install};
use crate::plan::{Rule, TileKind};

/// Ways to drive a vendor's BLAS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Loop,
    Streams,
    Batched,
    Grouped,
}

/// cuDNN's ways to run an RNN.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RnnAlgorithm {
    Standard,
    PersistStatic,
    PersistDynamic,
    PersistSmall,
}

impl RnnAlgorithm {
    pub const ALL: [Self; 4] =
        [Self::Standard, Self::PersistStatic, Self::PersistDynamic, Self::PersistSmall];

    pub fn name(self) -> &'static str {
        ["standard", "persist-static", "persist-dynamic", "persist-small"][self as usize]
    }
}

/// A library that is loaded at run time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Blas(Vendor),
    BlasLt(Vendor),
    Dnn(Vendor),
    Magma,
    Clblast,
    Cpu(&'static CpuLibrary),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Implementation {
    Ours(Rule),
    /// The planner's launch on a GPU that is not there, beside a run on the CPU.
    ModelledGpu,
    /// The call that a log records.
    AsLogged,
    Blas(Vendor, Strategy),
    /// On the fastest of its kernels for each shape.
    Searched(Peer),
    /// The vendor's library of layers, for networks alone.
    Dnn(Vendor),
    /// For RNNs alone.
    Cudnn(RnnAlgorithm),
    Magma,
    /// In a loop, or batched.
    Clblast(Strategy),
    CpuLibrary(&'static CpuLibrary, Drive),
    Plugin {
        name: String,
        path: PathBuf,
    },
    Cpu,
}

impl Implementation {
    pub const WAVEFILL: Self = Self::Ours(Rule::Planner);

    /// All but plug-ins, in the order that they run. Tiles are those of these families in these precisions.
    pub fn built_in(families: &[Family], precisions: &[Precision]) -> Vec<Self> {
        use Strategy::{Batched, Grouped, Loop, Streams};
        use Vendor::{Amd, Nvidia};
        let mut all = Vec::from([Rule::Planner, Rule::Fixed, Rule::Threshold, Rule::Experts].map(Self::Ours));
        all.extend(
            families
                .iter()
                .flat_map(|&family| TileKind::all(family, precisions))
                .map(Rule::Tile)
                .map(Self::Ours),
        );
        all.push(Self::AsLogged);
        all.extend([Loop, Streams, Batched].map(|strategy| Self::Blas(Amd, strategy)));
        all.extend([Peer::Blas(Amd), Peer::BlasLt(Amd)].map(Self::Searched));
        all.extend([Loop, Streams, Batched, Grouped].map(|strategy| Self::Blas(Nvidia, strategy)));
        all.extend([Self::Searched(Peer::BlasLt(Nvidia)), Self::Dnn(Amd), Self::Dnn(Nvidia)]);
        all.extend(RnnAlgorithm::ALL.map(Self::Cudnn));
        all.extend([Self::Magma, Self::Clblast(Loop), Self::Clblast(Batched)]);
        all.extend(
            LIBRARIES
                .iter()
                .flat_map(|library| library.drives.iter().map(|&drive| Self::CpuLibrary(library, drive))),
        );
        all.extend([Self::Cpu, Self::ModelledGpu]);
        all
    }

    /// Our kernels under another rule than the planner's. They run only when asked for, and are nobody's baselines.
    pub fn is_ablation(&self) -> bool {
        matches!(self, Self::Ours(_) | Self::ModelledGpu) && *self != Self::WAVEFILL
    }

    /// Whether it is a rule that only a GPU's kernels have.
    pub fn needs_gpu_kernels(&self) -> bool {
        matches!(self, Self::Ours(Rule::Threshold | Rule::Tile(_)))
    }

    pub fn runs_networks(&self) -> bool {
        !self.is_ablation()
            && !matches!(
                self,
                Self::AsLogged
                    | Self::Plugin { .. }
                    | Self::Blas(_, Strategy::Batched)
                    | Self::Clblast(Strategy::Batched)
                    | Self::CpuLibrary(_, Drive::Batch)
            )
    }

    /// Whether a plug-in may have had its name first.
    pub fn yields_its_name(&self) -> bool {
        matches!(
            self,
            Self::AsLogged | Self::Dnn(_) | Self::Cudnn(_) | Self::Clblast(_) | Self::CpuLibrary(..)
        )
    }

    pub fn peer(&self) -> Option<Peer> {
        match *self {
            Self::Blas(vendor, _) => Some(Peer::Blas(vendor)),
            Self::Searched(peer) => Some(peer),
            Self::Dnn(vendor) => Some(Peer::Dnn(vendor)),
            Self::Cudnn(_) => Some(Peer::Dnn(Vendor::Nvidia)),
            Self::Magma => Some(Peer::Magma),
            Self::Clblast(_) => Some(Peer::Clblast),
            Self::CpuLibrary(library, _) => Some(Peer::Cpu(library)),
            Self::Ours(_) | Self::ModelledGpu | Self::AsLogged | Self::Plugin { .. } | Self::Cpu => None,
        }
    }
}

/// The `impl` name.
impl fmt::Display for Implementation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&match self {
            Self::Ours(Rule::Planner) => "wavefill".into(),
            Self::Ours(Rule::Fixed) => "wavefill-fixed".into(),
            Self::Ours(Rule::Threshold) => "wavefill-threshold".into(),
            Self::Ours(Rule::Experts) => "wavefill-experts".into(),
            Self::Ours(Rule::Tile(kind)) => format!("tile-{kind}"),
            Self::Blas(vendor, strategy) => format!("{}-{strategy:?}", Peer::Blas(*vendor)).to_lowercase(),
            Self::Searched(peer) => format!("{peer}-searched").to_lowercase(),
            Self::Dnn(vendor) => Peer::Dnn(*vendor).to_string().to_lowercase(),
            Self::Cudnn(algorithm) => format!("cudnn-{}", algorithm.name()),
            Self::AsLogged => "as-logged".into(),
            Self::Magma => "magma".into(),
            Self::Clblast(strategy) => format!("clblast-{strategy:?}").to_lowercase(),
            Self::CpuLibrary(library, drive) => library.name_of(*drive),
            Self::ModelledGpu => MODELLED_GPU.into(),
            Self::Plugin { name, .. } => name.clone(),
            Self::Cpu => "cpu".into(),
        })
    }
}

impl Peer {
    pub fn all() -> impl Iterator<Item = Self> {
        let of_vendor = |vendor| [Self::Blas(vendor), Self::BlasLt(vendor), Self::Dnn(vendor)];
        Vendor::ALL
            .into_iter()
            .flat_map(of_vendor)
            .chain([Self::Magma, Self::Clblast])
            .chain(LIBRARIES.iter().map(Self::Cpu))
    }

    pub fn runs_on(self, device: &DeviceInfo) -> bool {
        match self {
            Self::Cpu(_) => true,
            Self::Clblast => device.id.is_of(&opencl::PLATFORM),
            Self::Magma => device.vendor.is_some(),
            _ => self.vendor() == device.vendor,
        }
    }

    /// None for one that serves either vendor's GPUs.
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Blas(vendor) | Self::BlasLt(vendor) | Self::Dnn(vendor) => Some(vendor),
            Self::Magma | Self::Clblast | Self::Cpu(_) => None,
        }
    }

    pub fn needed_device(self) -> String {
        let any = if self == Self::Clblast { "an OpenCL device" } else { "a GPU" };
        self.vendor().map_or(any.into(), |vendor| format!("an {vendor} GPU"))
    }

    pub fn how_to_get(self) -> String {
        let advice = match self {
            Self::Cpu(library) => {
                return format!(
                    "Run `{}`, with that environment active",
                    conda_install([library.to_install()])
                );
            }
            Self::Blas(Vendor::Amd) => {
                "Install the rocBLAS of the same ROCm (package rocblas or librocblas-dev)"
            }
            Self::BlasLt(Vendor::Amd) => {
                "Install the hipBLASLt of the same ROCm (package hipblaslt or libhipblaslt-dev); it serves MI200 and later, and RDNA 3 and later"
            }
            Self::Blas(Vendor::Nvidia) | Self::BlasLt(Vendor::Nvidia) => {
                "Install the CUDA toolkit or PyPI's nvidia-cublas, and set CUDA_PATH to it"
            }
            Self::Dnn(Vendor::Amd) => {
                "Install the MIOpen of the same ROCm (package miopen-hip or libmiopen-dev)"
            }
            Self::Dnn(Vendor::Nvidia) => {
                "Install cuDNN or PyPI's nvidia-cudnn-cu13, and set CUDNN_PATH to it"
            }
            Self::Clblast => {
                "Install CLBlast 1.4 or later (package libclblast1), or put it on LD_LIBRARY_PATH"
            }
            Self::Magma => {
                "Build https://github.com/icl-utk-edu/magma as a shared library for your GPU and toolkit, and set MAGMA_HOME to it"
            }
        };
        advice.into()
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Blas(Vendor::Amd) => "rocBLAS",
            Self::Blas(Vendor::Nvidia) => "cuBLAS",
            Self::BlasLt(Vendor::Amd) => "hipBLASLt",
            Self::BlasLt(Vendor::Nvidia) => "cuBLASLt",
            Self::Dnn(Vendor::Amd) => "MIOpen",
            Self::Dnn(Vendor::Nvidia) => "cuDNN",
            Self::Magma => "MAGMA",
            Self::Clblast => "CLBlast",
            Self::Cpu(library) => library.name,
        })
    }
}
