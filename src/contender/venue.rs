//! An open device, and the libraries that contenders keep on it from group to group.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lanes::Lanes;
use super::magma::Magma;
use super::plugin::Plugin;
use super::searched::{self, Winners};
use super::wavefill::{Wavefill, as_experts};
use super::{Contender, Implementation, Library, Peer, Preferences, Variants, blas, blaslt, cpu, strategies};
use crate::device::gpu::{Gpu, Runtime};
use crate::device::{Buffer, DeviceId, Host, Queue, Shared};
use crate::error::{Error, Result};
use crate::ops::{Located, Views};
use crate::plan::{Plan, Planner, Rule};
use crate::problem::Gemm;

pub struct Venue {
    // Libraries come first, so that their handles go before their streams.
    blas: OnceCell<Result<(Lanes, Winners)>>,
    blas_lt: OnceCell<Result<(Lanes, Winners)>>,
    magma: OnceCell<Result<Magma>>,
    /// They last as long as the process, like their code.
    plugins: RefCell<HashMap<PathBuf, &'static Plugin>>,
    gpu: Option<Arc<Gpu>>,
    planner: Result<Planner>,
    device: Arc<Queue>,
    host: Arc<Queue>,
}

fn once<T>(cell: &OnceCell<Result<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(make).as_ref().map_err(Error::clone)
}

impl Venue {
    pub fn open(id: DeviceId) -> Result<Self> {
        let (gpu, host) = match id {
            DeviceId::Host(arch) => (None, Host::new(arch)),
            DeviceId::Gpu(vendor, index) => (
                Some(Arc::new(Gpu::open(Runtime::load(vendor)?, index)?.select()?)),
                Host::new(Host::default_arch()),
            ),
        };
        let host: Shared = Arc::new(host);
        let device = gpu.clone().map_or(host.clone(), |gpu| gpu);
        let planner = device.arch().map(|arch| Planner::new(&arch));
        let (blas, blas_lt, magma, plugins) = Default::default();
        Ok(Self {
            blas,
            blas_lt,
            magma,
            plugins,
            gpu,
            planner,
            device: Queue::of(&device),
            host: Queue::of(&host),
        })
    }

    fn gpu_for(&self, peer: Peer) -> Result<&Arc<Gpu>> {
        let gpu =
            self.gpu.as_ref().filter(|gpu| peer.vendor().is_none_or(|vendor| vendor == gpu.runtime.vendor));
        gpu.ok_or_else(|| Error::Unsupported(format!("{peer} cannot run on this device")))
    }

    fn lanes(&self, peer: Peer) -> Result<&(Lanes, Winners)> {
        let (gpu, is_lt) = (self.gpu_for(peer)?, matches!(peer, Peer::BlasLt(_)));
        once(if is_lt { &self.blas_lt } else { &self.blas }, || {
            let library = if is_lt { blaslt::load(&gpu.runtime)? } else { blas::load(&gpu.runtime)? };
            Ok((Lanes::new(gpu, library)?, Winners::default()))
        })
    }

    fn magma(&self) -> Result<&Magma> {
        once(&self.magma, || Magma::load(self.gpu_for(Peer::Magma)?))
    }

    fn plugin(&self, path: &Path) -> Result<&Plugin> {
        if let Some(plugin) = self.plugins.borrow().get(path) {
            return Ok(plugin);
        }
        let plugin = Box::leak(Box::new(Plugin::load(path, self.gpu.as_ref())?));
        Ok(self.plugins.borrow_mut().entry(path.into()).or_insert(plugin))
    }

    /// Loads the library behind an implementation, and describes it.
    pub fn probe(&self, implementation: &Implementation) -> Result<Library> {
        match (implementation, implementation.peer()) {
            (Implementation::Plugin { path, .. }, _) => Ok(self.plugin(path)?.library.clone()),
            (_, Some(Peer::Magma)) => Ok(self.magma()?.library.clone()),
            (_, Some(peer)) => Library::of(&*self.lanes(peer)?.0.blas),
            (_, None) => Err(Error::Invalid(format!("{implementation} has no library"))),
        }
    }

    /// Where an implementation wants its operands.
    pub fn memory_for(&self, implementation: &Implementation) -> Result<Arc<Queue>> {
        Ok(match implementation {
            Implementation::Cpu => &self.host,
            Implementation::Plugin { path, .. } if self.plugin(path)?.gpu.is_none() => &self.host,
            _ => &self.device,
        }
        .clone())
    }

    pub fn planner(&self) -> Result<&Planner> {
        self.planner.as_ref().map_err(Error::clone)
    }

    pub fn bind(
        &self,
        plan: Plan,
        members: Vec<Views>,
        row_counts: Option<&Buffer<i32>>,
    ) -> Result<Wavefill<'_>> {
        Wavefill::new(plan, &self.device, self.gpu.as_deref(), members, row_counts)
    }

    /// At least one. The operands must outlast them.
    pub fn prepare<'a>(
        &'a self,
        implementation: &Implementation,
        group: &[Gemm],
        members: Vec<Views>,
        preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        self.gpu.iter().for_each(|gpu| gpu.runtime.forget_error());
        let runs = || Located::all(group, &*self.memory_for(implementation)?, &members);
        let only: Box<dyn Contender> = match *implementation {
            Implementation::Ours(Rule::Experts) => {
                let (layer, row_counts, views) = as_experts(group, &members)?;
                let plan = self.planner()?.plan_experts(&layer, row_counts.len());
                let plan = plan.map_err(|error| Error::Unsupported(error.to_string()))?;
                Box::new(self.bind(plan, vec![views], Some(&self.device.upload(&row_counts)?))?)
            }
            Implementation::Ours(rule) => {
                let planner = self.planner()?;
                let tuned = preferences.tuned.as_ref().and_then(|choice| planner.restore(group, choice));
                let is_tuned = tuned.is_some();
                let mut ours = self.bind(
                    tuned.map_or_else(|| planner.plan_by(rule, group), Ok)?,
                    members.clone(),
                    None,
                )?;
                ours.is_tuned = is_tuned;
                ours.anew = (rule == Rule::Planner && self.gpu.is_some())
                    .then(|| (planner, self.device.clone(), members));
                Box::new(ours)
            }
            Implementation::Blas(vendor, strategy) => {
                strategies::prepare(strategy, &self.lanes(Peer::Blas(vendor))?.0, runs()?)?
            }
            Implementation::Searched(peer) => {
                let (lanes, winners) = self.lanes(peer)?;
                return searched::prepare(
                    lanes,
                    winners,
                    runs()?,
                    preferences.most_solutions.unwrap_or(usize::MAX),
                );
            }
            Implementation::Magma => Box::new(self.magma()?.prepare(&runs()?)?),
            Implementation::Plugin { ref path, .. } => return self.plugin(path)?.prepare(&runs()?),
            Implementation::Cpu => Box::new(cpu::Cpu::new(runs()?)?),
        };
        Ok(vec![only])
    }
}
