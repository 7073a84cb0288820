//! A vendor's BLAS under one strategy, as an implementation.

use super::libraries::{VendorBlas, describe};
use super::searched::{self, Field};
use super::strategies::{self, Strategy};
use super::wide_sums;
use crate::arch::Vendor;
use crate::backend::DeviceInfo;
use crate::error::Result;
use crate::harness::implementation::{
    Context, GemmTask, Implementation, Library, LoadedLibrary, NetworkTask, Preferences, Rotating, Support,
    Variants, network,
};
use crate::harness::workload::Suite;

#[derive(Clone, Copy)]
pub enum BlasBaseline {
    /// The classic library, which chooses its own kernels.
    Plain(Vendor, Strategy),
    /// The fastest of the library's kernels for each shape.
    Searched(VendorBlas),
}

impl BlasBaseline {
    fn blas(self) -> VendorBlas {
        match self {
            Self::Plain(vendor, _) => VendorBlas::Classic(vendor),
            Self::Searched(blas) => blas,
        }
    }
}

impl Implementation for BlasBaseline {
    fn name(&self) -> String {
        let library = self.blas().library().name;
        match self {
            Self::Plain(_, strategy) => format!("{library}-{strategy:?}").to_lowercase(),
            Self::Searched(_) => format!("{library}-searched").to_lowercase(),
        }
    }

    fn library(&self) -> Option<Library> {
        Some(self.blas().library())
    }

    fn probe(&self, context: &Context) -> Result<LoadedLibrary> {
        describe(&*self.blas().open(context)?.0.blas)
    }

    fn supports(&self, suite: &Suite, _: &DeviceInfo) -> Support {
        Support::when(!(suite.has_networks() && matches!(self, Self::Plain(_, Strategy::Batched))))
    }

    fn prepare_gemms<'a>(&self, context: &'a Context, task: GemmTask) -> Result<Rotating<'a>> {
        let (opened, flush_caches, verify) = (self.blas().open(context)?, task.flush_caches(), task.verify());
        let Self::Plain(vendor, strategy) = *self else {
            let field = Field::First(task.preferences.solution_limit());
            return searched::prepare(opened, task.copies, flush_caches, verify, field);
        };
        let has_16_bit_c = task.copies[0].iter().any(|problem| problem.gemm.types().c.bytes() == 2);
        let on_copy = |problems| strategies::prepare(strategy, &opened.0, problems);
        let calls = task.copies.into_iter().map(on_copy).collect::<Result<_>>()?;
        match verify.filter(|_| vendor == Vendor::Nvidia && has_16_bit_c) {
            Some(verify) => Ok(vec![wide_sums::where_needed(&opened.0, calls, verify)?]),
            None => Ok(vec![calls]),
        }
    }

    fn prepare_network<'a>(
        &self,
        context: &'a Context,
        task: &NetworkTask,
        preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        network::on_gemms(self, matches!(self.blas(), VendorBlas::Lt(_)), context, task, preferences)
    }
}
