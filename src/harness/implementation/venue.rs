//! An open device, and the libraries that implementations keep on it from group to group.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clblast::Clblast;
use super::cpu::{Cores, CpuLibrary, Drive, GemmCrate, LIBRARIES, Opened};
use super::lanes::Lanes;
use super::magma::Magma;
use super::network::{self, Dnn, Multiplier, NetworkTask};
use super::plugin::Plugin;
use super::searched::{self, Field, SearchWinners};
use super::wavefill::{Wavefill, as_experts};
use super::{
    Contender, Implementation, Library, Peer, Placement, Preferences, Rotating, Site, Strategy, Variants,
};
use super::{blas, blaslt, cpu, logged, strategies, wide_sums};
use crate::arch::{GpuArch, Vendor};
use crate::backend::gpu::Gpu;
use crate::backend::opencl::OpenCl;
use crate::backend::sensors::Sensors;
use crate::backend::{Buffer, DeviceId, DeviceInfo, Queue, Shared, cpu as native};
use crate::error::{Error, Result};
use crate::exec::{Located, Views};
use crate::kernels::Element;
use crate::plan::{Chosen, Plan, Planner, Rule};
use crate::problem::{Dtype, Gemm};

pub struct Venue {
    // Libraries come first, so that their handles go before their streams.
    blas: OnceCell<Result<(Lanes, SearchWinners)>>,
    blas_lt: OnceCell<Result<(Lanes, SearchWinners)>>,
    magma: OnceCell<Result<Magma>>,
    clblast: OnceCell<Result<Clblast>>,
    /// For each stream.
    dnn: [OnceCell<Result<Box<dyn Dnn>>>; network::MOST_STREAMS],
    cpu_libraries: [OnceCell<Result<Opened>>; LIBRARIES.len()],
    /// They last as long as the process, like their code.
    plugins: RefCell<HashMap<PathBuf, &'static Plugin>>,
    sensors: OnceCell<Sensors>,
    gpu: Option<Arc<Gpu>>,
    opencl: Option<Arc<OpenCl>>,
    cores: Cores,
    planner: Result<Planner>,
    device: Arc<Queue>,
    host: Arc<Queue>,
}

fn once<T>(cell: &OnceCell<Result<T>>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(make).as_ref().map_err(Error::clone)
}

fn downcast<T: Any + Send + Sync>(device: &Shared) -> Option<Arc<T>> {
    (device.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl Venue {
    pub fn open(id: DeviceId) -> Result<Self> {
        let device = id.open()?;
        let (gpu, opencl) = (downcast::<Gpu>(&device), downcast(&device));
        gpu.iter().try_for_each(|gpu| gpu.select())?;
        let cpu = downcast::<native::Cpu>(&device)
            .map_or_else(|| native::best().open().map(|cpu| downcast(&cpu).expect("it is one")), Ok)?;
        let queue = Queue::of(&device);
        let host =
            if device.info().has_host_memory { queue.clone() } else { Queue::of(&(cpu.clone() as Shared)) };
        let (blas, blas_lt, magma, clblast, dnn, cpu_libraries, plugins, sensors) = Default::default();
        let (planner, cores) = (device.arch().map(Planner::new), Cores::new(cpu));
        Ok(Self {
            blas,
            blas_lt,
            magma,
            clblast,
            dnn,
            cpu_libraries,
            plugins,
            sensors,
            gpu,
            opencl,
            cores,
            planner,
            device: queue,
            host,
        })
    }

    fn site(&self) -> Site<'_> {
        Site(&self.device)
    }

    pub fn info(&self) -> &DeviceInfo {
        self.device.device.info()
    }

    pub fn cpu(&self) -> &native::Cpu {
        &self.cores.cpu
    }

    fn cpu_library(&self, library: &CpuLibrary) -> Result<&Opened> {
        let place = LIBRARIES.iter().position(|known| known == library).expect("there are no others");
        once(&self.cpu_libraries[place], library.open)
    }

    fn clblast(&self) -> Result<&Clblast> {
        let device = self.opencl.as_ref().ok_or_else(|| Error::Unsupported("CLBlast needs OpenCL".into()))?;
        once(&self.clblast, || Clblast::load(device, &self.device))
    }

    fn gpu_for(&self, peer: Peer) -> Result<&Arc<Gpu>> {
        let gpu =
            self.gpu.as_ref().filter(|gpu| peer.vendor().is_none_or(|vendor| vendor == gpu.runtime.vendor));
        gpu.ok_or_else(|| Error::Unsupported(format!("{peer} cannot run on this device")))
    }

    fn lanes(&self, peer: Peer) -> Result<&(Lanes, SearchWinners)> {
        let (gpu, is_lt) = (self.gpu_for(peer)?, matches!(peer, Peer::BlasLt(_)));
        once(if is_lt { &self.blas_lt } else { &self.blas }, || {
            let library = if is_lt { blaslt::load(&gpu.runtime)? } else { blas::load(&gpu.runtime)? };
            Ok((Lanes::new(gpu, library)?, SearchWinners::default()))
        })
    }

    fn magma(&self) -> Result<&Magma> {
        once(&self.magma, || Magma::load(self.gpu_for(Peer::Magma)?))
    }

    fn dnn(&self, peer: Peer, stream: usize) -> Result<&dyn Dnn> {
        let gpu = self.gpu_for(peer)?;
        self.planner().map_err(|error| error.within("our kernels run the layers that it lacks"))?;
        once(&self.dnn[stream], || network::load_dnn(gpu)).map(|dnn| &**dnn)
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
            (_, Some(Peer::Cpu(library))) => Ok(self.cpu_library(library)?.1.clone()),
            (_, Some(Peer::Magma)) => Ok(self.magma()?.library.clone()),
            (_, Some(Peer::Clblast)) => Ok(self.clblast()?.library.clone()),
            (_, Some(peer @ Peer::Dnn(_))) => Ok(self.dnn(peer, 0)?.library().clone()),
            (_, Some(peer)) => Library::of(&*self.lanes(peer)?.0.blas),
            (_, None) => Err(Error::Invalid(format!("{implementation} has no library"))),
        }
    }

    /// Where an implementation wants its operands.
    pub fn memory_for(&self, implementation: &Implementation) -> Result<Arc<Queue>> {
        Ok(match implementation {
            Implementation::Cpu | Implementation::CpuLibrary(..) => &self.host,
            Implementation::Plugin { path, .. } if self.plugin(path)?.gpu.is_none() => &self.host,
            _ => &self.device,
        }
        .clone())
    }

    /// Whether the memory is a device's own, and not the host's.
    pub fn is_on_device(&self, queue: &Arc<Queue>) -> bool {
        !Arc::ptr_eq(queue, &self.host)
    }

    pub fn sensors(&self) -> Option<&Sensors> {
        self.gpu.as_ref().map(|gpu| self.sensors.get_or_init(|| Sensors::open(&gpu.runtime, gpu.index)))
    }

    /// Also where this build has no kernels for it.
    pub fn gpu_arch(&self) -> Option<GpuArch> {
        let info = Some(self.info()).filter(|info| info.is_gpu)?;
        let planned = info.arch.as_ref().ok().and_then(|arch| arch.gpu().copied());
        Some(GpuArch { cus: info.cus, ..GpuArch::named(&info.arch_name).or(planned)? })
    }

    /// With the kinds of fp8 that this GPU has.
    pub fn in_own_types(&self, group: &[Gemm]) -> Result<Vec<Gemm>> {
        let arch = group.iter().any(|gemm| gemm.dtype().is_fp8()).then(|| self.gpu_arch()).flatten();
        let own = |dtype: Dtype| arch.map_or(dtype, |arch| dtype.on(arch.name));
        group.iter().map(|gemm| Gemm::typed(*gemm.product(), gemm.dtypes().map(own))).collect()
    }

    pub fn planner(&self) -> Result<&Planner> {
        self.planner.as_ref().map_err(Error::clone)
    }

    pub fn bind(
        &self,
        plan: Plan,
        problems: Vec<Views>,
        row_counts: Option<&Buffer<i32>>,
    ) -> Result<Wavefill<'_>> {
        Wavefill::new(plan, &self.device, self.site(), problems, row_counts)
    }

    /// At least one variant. The operands must outlast them.
    pub fn prepare<'a>(
        &'a self,
        implementation: &Implementation,
        group: &[Gemm],
        placement: &Placement,
        preferences: &Preferences,
    ) -> Result<Rotating<'a>> {
        self.gpu.iter().for_each(|gpu| gpu.runtime.forget_error());
        let queue = self.memory_for(implementation)?;
        let locate = |problems: &Vec<Views>| Located::all(group, &queue, problems);
        let located = || placement.copies.iter().map(locate).collect::<Result<Vec<_>>>();
        match *implementation {
            Implementation::Ours(rule) => Ok(vec![self.prepare_ours(rule, group, placement, preferences)?]),
            Implementation::AsLogged => {
                let gpu = self.gpu.as_ref().ok_or_else(|| Error::Unsupported("it needs a GPU".into()))?;
                let library = |peer| self.lanes(peer);
                logged::prepare(
                    gpu.runtime.vendor,
                    library,
                    located()?,
                    placement.empty_caches,
                    preferences.origin,
                )
            }
            Implementation::Plugin { ref path, .. } => {
                let plugin = self.plugin(path)?;
                by_variant(located()?.iter().map(|runs| plugin.prepare(runs)).collect::<Result<_>>()?)
            }
            _ => self.on_library(implementation, located()?, Some(placement), preferences),
        }
    }

    /// A network's products have no placement.
    fn on_library<'a>(
        &'a self,
        implementation: &Implementation,
        copies: Vec<Vec<Located>>,
        placement: Option<&Placement>,
        preferences: &Preferences,
    ) -> Result<Rotating<'a>> {
        let on_copy = |runs: Vec<Located>| -> Result<Box<dyn Contender + 'a>> {
            match *implementation {
                Implementation::Blas(vendor, strategy) => {
                    strategies::prepare(strategy, &self.lanes(Peer::Blas(vendor))?.0, runs)
                }
                Implementation::Clblast(strategy) => Ok(Box::new(self.clblast()?.prepare(strategy, &runs)?)),
                Implementation::Magma => Ok(Box::new(self.magma()?.prepare(&runs)?)),

                _ => Err(Error::Unsupported("it runs only networks".into())),
            }
        };
        let (empty_caches, passes) =
            (placement.and_then(|own| own.empty_caches), placement.map(|own| own.passes));
        let has_16_bit_c = copies[0].iter().any(|run| run.gemm.types().c.bytes() == 2);
        match *implementation {
            Implementation::Cpu => {
                cpu::prepare(&self.cores, &GemmCrate, &[Drive::Loop, Drive::Spread], copies)
            }
            Implementation::CpuLibrary(library, drive) => {
                cpu::prepare(&self.cores, &*self.cpu_library(library)?.0, &[drive], copies)
            }
            Implementation::Searched(peer) => searched::prepare(
                self.lanes(peer)?,
                copies,
                empty_caches,
                passes,
                Field::First(preferences.most()),
            ),
            Implementation::Blas(vendor @ Vendor::Nvidia, _) if has_16_bit_c && let Some(passes) = passes => {
                let each = copies.into_iter().map(on_copy).collect::<Result<_>>()?;
                Ok(vec![wide_sums::where_needed(&self.lanes(Peer::Blas(vendor))?.0, each, passes)?])
            }
            _ => Ok(vec![copies.into_iter().map(on_copy).collect::<Result<_>>()?]),
        }
    }

    /// The same for a network, of which there is one copy.
    pub fn prepare_network<'a>(
        &'a self,
        implementation: &Implementation,
        task: &NetworkTask,
        preferences: &Preferences,
    ) -> Result<Variants<'a>> {
        self.gpu.iter().for_each(|gpu| gpu.runtime.forget_error());
        let on = |library: &Implementation, runs| {
            let all = self.on_library(library, vec![runs], None, preferences);
            all.map(|variants| Vec::from_iter(variants.into_iter().flatten()))
        };
        match (implementation, implementation.peer()) {
            _ if !implementation.runs_networks() => Err(Error::Unsupported("it runs no networks".into())),
            (Implementation::Cpu, _) => Ok(vec![Box::new(network::Cpu::new(task))]),
            (_, Some(Peer::Cpu(_))) if !self.info().is_native_cpu() => {
                Err(Error::Unsupported("its other layers need --device cpu".into()))
            }
            (_, None) => Ok(vec![Box::new(network::Ours::new(
                task,
                self.planner()?,
                self.site(),
                preferences.tuned.as_ref(),
            )?)]),
            (_, Some(peer @ Peer::Dnn(_))) if let Some(seeded) = task.rnn => {
                let only = if let Implementation::Cudnn(algorithm) = *implementation {
                    Some(algorithm)
                } else {
                    None
                };
                network::on_dnn_as_a_whole(task, seeded, (self.gpu_for(peer)?, self.dnn(peer, 0)?), only)
            }
            (_, Some(peer @ Peer::Dnn(vendor))) => {
                let on_lt = |runs| on(&Implementation::Searched(Peer::BlasLt(vendor)), runs);
                // For one image, the classic library's kernels for a matrix and a vector can be far faster.
                let on_classic = |runs| on(&Implementation::Blas(vendor, Strategy::Loop), runs);
                let dense = [
                    Multiplier { prepare: &on_lt, fuses: true },
                    Multiplier { prepare: &on_lt, fuses: false },
                    Multiplier { prepare: &on_classic, fuses: false },
                ];
                let handle_of = |stream| self.dnn(peer, stream);
                let means = (self.planner()?, self.site(), &handle_of as _);
                network::on_dnn(task, means, &dense, preferences.most())
            }
            (_, Some(peer)) => {
                let multiplier = Multiplier {
                    prepare: &|runs| on(implementation, runs),
                    fuses: matches!(peer, Peer::BlasLt(_) | Peer::Cpu(_)),
                };
                network::on_blas(task, self.planner()?, self.site(), &multiplier)
            }
        }
    }

    fn prepare_ours(
        &self,
        rule: Rule,
        group: &[Gemm],
        placement: &Placement,
        preferences: &Preferences,
    ) -> Result<Vec<Box<dyn Contender + '_>>> {
        let (planner, copies) = (self.planner()?, placement.copies.iter());
        Element::of_group(group)?;
        if rule == Rule::Experts {
            let bind = |problems: &Vec<Views>| -> Result<Box<dyn Contender>> {
                let (layer, row_counts, views) = as_experts(group, problems)?;
                let plan = planner.plan_experts(&layer, row_counts.len());
                let plan = plan.map_err(|error| Error::Unsupported(error.to_string()))?;
                Ok(Box::new(self.bind(plan, vec![views], Some(&self.device.upload(&row_counts)?))?))
            };
            return copies.map(bind).collect();
        }
        let tuned = if let Some(Chosen::Launch(choice)) = &preferences.tuned {
            planner.restore(group, choice)
        } else {
            None
        };
        let (is_tuned, plan) = (tuned.is_some(), tuned.map_or_else(|| planner.plan_by(rule, group), Ok)?);
        let bind = |problems: &Vec<Views>| -> Result<Box<dyn Contender>> {
            let mut ours = self.bind(plan.clone(), problems.clone(), None)?;
            ours.is_tuned = is_tuned;
            ours.anew = (rule == Rule::Planner && !self.info().is_emulated)
                .then(|| (planner, self.device.clone(), problems.clone()));
            Ok(Box::new(ours))
        };
        copies.map(bind).collect()
    }
}

/// From each copy's variants to each variant's copies.
fn by_variant(by_copy: Vec<Variants>) -> Result<Rotating> {
    let mut all: Rotating = by_copy[0].iter().map(|_| Vec::new()).collect();
    for variants in by_copy {
        if variants.len() != all.len() {
            return Err(Error::Unsupported("it takes some copies of the operands and not others".into()));
        }
        all.iter_mut().zip(variants).for_each(|(each, variant)| each.push(variant));
    }
    Ok(all)
}
