//! The baselines on rocBLAS, hipBLASLt, cuBLAS and cuBLASLt.

mod baseline;
mod blaslt;
mod cublas;
pub mod interface;
mod lanes;
mod libraries;
mod logged;
mod rocblas;
mod searched;
mod strategies;
mod wide_sums;

pub use baseline::BlasBaseline;
pub use libraries::VendorBlas;
pub use strategies::Strategy;

use super::{Implementations, list};
use crate::arch::Vendor::{Amd, Nvidia};

pub(super) fn implementations() -> Implementations {
    use BlasBaseline::{Plain, Searched};
    let baselines = [
        Plain(Amd, Strategy::Loop),
        Plain(Amd, Strategy::Streams),
        Plain(Amd, Strategy::Batched),
        Searched(VendorBlas::Classic(Amd)),
        Searched(VendorBlas::Lt(Amd)),
        Plain(Nvidia, Strategy::Loop),
        Plain(Nvidia, Strategy::Streams),
        Plain(Nvidia, Strategy::Batched),
        Plain(Nvidia, Strategy::Grouped),
        Searched(VendorBlas::Lt(Nvidia)),
    ];
    [list([logged::AsLogged]), list(baselines)].concat()
}
