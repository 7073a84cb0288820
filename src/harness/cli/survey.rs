//! What this machine has to run on, and which of it a command will use.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanDuration;

use super::arguments::DeviceChoice;
use crate::arch::presence::present_archs;
use crate::arch::{Arch, GpuArch, Vendor};
use crate::backend::gpu::{GpuInfo, Runtime};
use crate::backend::sensors::Sensors;
use crate::backend::{Detail, DeviceId, DeviceInfo, cpu, emulator, gpu, opencl};
use crate::error::Error;
use crate::harness::implementation::{Library, Peer, load_blas};
use crate::harness::store::{DeviceRecord, TunedDevice};
use crate::kernels::{self, CodeObject};
use crate::plan::Planner;

pub const GET_OPENCL: &str = "It needs the OpenCL loader (package ocl-icd-libopencl1) and your device's driver, or for a CPU pocl-opencl-icd";

pub const NO_GPU: &str =
    "No GPU was found, so wavefill runs natively on the CPU; --device host emulates the GPU kernels instead.";

pub struct Platform {
    pub vendor: Vendor,
    pub runtime: Result<Library, String>,
    pub gpus: Result<Vec<FoundGpu>, String>,
    pub blas: Result<Library, String>,
}

pub struct FoundGpu {
    pub id: DeviceId,
    pub info: GpuInfo,
    /// What to plan for, with this card's own units, and the kernels that it runs.
    pub code: Result<(GpuArch, &'static CodeObject), String>,
}

/// The device that a command runs on.
pub struct Target {
    pub info: DeviceInfo,
    pub record: DeviceRecord,
    pub libraries: BTreeMap<String, String>,
    /// What to plan for, or why our kernels cannot run on it.
    pub arch: Result<Arch, String>,
    /// Only on HIP and CUDA.
    pub code: Option<&'static CodeObject>,
    /// Why the vendor's BLAS cannot run on it.
    pub no_blas: Option<String>,
}

/// What the emulator computes on one thread in a second. It differs by some 3x with the architecture and the type.
const EMULATED_FLOP_PER_SECOND: f64 = 7e8;

/// None where emulating so much takes only seconds.
pub fn emulation_forecast(flop: f64, threads: usize) -> Option<String> {
    let seconds = flop / EMULATED_FLOP_PER_SECOND / threads as f64;
    (seconds > 10.0).then(|| {
        let time = HumanDuration(Duration::from_secs_f64(seconds.min(1e12)));
        format!(
            "Emulating {:.0} GFLOP takes roughly {time} on {threads} threads. --device cpu is far faster.",
            flop / 1e9
        )
    })
}

pub fn runtime_name(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Amd => "HIP runtime",
        Vendor::Nvidia => "CUDA driver",
    }
}

impl Platform {
    pub fn survey(vendor: Vendor) -> Self {
        let (get_runtime, get_gpu) = match vendor {
            Vendor::Amd => (
                "Install ROCm, or set ROCM_PATH to it",
                "It needs an AMD GPU, the amdgpu driver, and access to /dev/kfd (the render group); see also HIP_VISIBLE_DEVICES",
            ),
            Vendor::Nvidia => (
                "It comes with NVIDIA's driver; in a container, pass the GPU in",
                "It needs an NVIDIA GPU that nvidia-smi lists; see also CUDA_VISIBLE_DEVICES",
            ),
        };
        let get_blas = &Peer::Blas(vendor).how_to_get();
        let advised = |advice: &str| {
            let advice = advice.to_owned();
            move |error: Error| format!("{error}. {advice}")
        };
        let loaded = Runtime::load(vendor).map_err(advised(get_runtime));
        let needs_runtime = |advice| {
            loaded.as_ref().map_err(move |_| format!("it needs the {}. {advice}", runtime_name(vendor)))
        };

        let gpus = loaded
            .as_ref()
            .map_err(String::clone)
            .and_then(|runtime| gpus_of(runtime).map_err(advised(get_gpu)));
        let runtime = loaded.as_ref().map_err(String::clone).map(|runtime| {
            let version = runtime.version().map(|(major, minor)| format!("{major}.{minor}"));
            Library::new(version.unwrap_or("of unknown version".into()), &runtime.path)
        });
        let blas = needs_runtime(get_blas).and_then(|runtime| {
            load_blas(runtime).and_then(|blas| Library::of(&*blas)).map_err(advised(get_blas))
        });
        Self { vendor, runtime, gpus, blas }
    }

    fn found(&self) -> &[FoundGpu] {
        self.gpus.as_deref().unwrap_or_default()
    }

    /// What is wrong with GPUs that the machine has, but that our kernels cannot run on.
    pub fn alarms(&self) -> Vec<String> {
        match &self.gpus {
            Ok(gpus) => {
                gpus.iter().filter_map(|gpu| gpu.code.as_ref().err().map(|why| gpu.alarm(why))).collect()
            }
            Err(why) => {
                let present = present_archs(self.vendor).join(", ");
                Vec::from_iter((!present.is_empty()).then(|| {
                    format!("an {} GPU ({present}) IS PRESENT BUT CANNOT BE USED: {why}", self.vendor)
                }))
            }
        }
    }

    fn target(&self, gpu: &FoundGpu) -> Target {
        let blas = Peer::Blas(self.vendor).to_string();
        let libraries = [(runtime_name(self.vendor), &self.runtime), (&blas, &self.blas)];
        Target {
            libraries: libraries
                .into_iter()
                .filter_map(|(name, found)| Some((name.into(), found.as_ref().ok()?.version.clone())))
                .collect(),
            arch: gpu.code.as_ref().map(|&(arch, _)| Arch::Gpu(arch)).map_err(|why| gpu.alarm(why)),
            code: gpu.code.as_ref().ok().map(|&(_, code)| code),
            no_blas: self.blas.as_ref().err().map(|why| format!("{blas} was not loaded: {why}")),
            ..Target::new(gpu::describe(gpu.id, &gpu.info))
        }
    }
}

impl FoundGpu {
    /// The least is preferred: one that has kernels, and then a discrete one.
    fn rank(&self) -> (bool, bool) {
        (self.code.is_err(), self.info.is_integrated)
    }

    fn alarm(&self, why: &str) -> String {
        format!("{} ({}) IS PRESENT BUT HAS NO KERNELS: {why}", self.id, self.info.name)
    }
}

fn gpus_of(runtime: &Runtime) -> Result<Vec<FoundGpu>, Error> {
    let count = runtime.device_count()?;
    if count == 0 {
        return Err(Error::Unsupported(format!("the {} reports no GPU", runtime_name(runtime.vendor))));
    }
    let describe = |index| {
        let info = runtime.describe(index)?;
        Ok(FoundGpu {
            id: gpu::id_of(runtime.vendor, index),
            code: kernels::code_for(&info.arch_name)
                .map(|(arch, code)| (GpuArch { cus: info.cus, ..arch }, code)),
            info,
        })
    };
    (0..count).map(describe).collect()
}

impl Target {
    /// With no choice made: a GPU that has kernels, else any GPU, else a GPU through OpenCL, else the CPU.
    pub fn choose(choice: Option<DeviceChoice>, warn: &mut dyn FnMut(String)) -> Result<Self, String> {
        match choice {
            Some(DeviceChoice::Named(id)) if let Some(vendor) = gpu::vendor_of(id) => {
                let platform = Platform::survey(vendor);
                let gpus = platform.gpus.as_ref().map_err(|why| format!("--device {id}: {why}"))?;
                let gpu = gpus.iter().find(|gpu| gpu.id == id).ok_or_else(|| {
                    format!(
                        "--device {id}: there is only {}",
                        gpus.iter().map(|gpu| gpu.id.to_string()).collect::<Vec<_>>().join(", ")
                    )
                })?;
                Ok(platform.target(gpu))
            }
            Some(DeviceChoice::Named(id)) => {
                Self::described(id).map_err(|why| format!("--device {id}: {why}"))
            }
            None | Some(DeviceChoice::AnyGpu) => {
                let platforms = Vendor::ALL.map(Platform::survey);
                let gpus = platforms
                    .iter()
                    .flat_map(|platform| platform.found().iter().map(move |gpu| (platform, gpu)));
                let chosen =
                    gpus.min_by_key(|(_, gpu)| gpu.rank()).map(|(platform, gpu)| platform.target(gpu));
                let own_timeout_flag = chosen.as_ref().and_then(|target| target.arch.clone().err());
                platforms
                    .iter()
                    .flat_map(Platform::alarms)
                    .filter(|alarm| Some(alarm) != own_timeout_flag.as_ref())
                    .for_each(warn);
                let first = opencl::PLATFORM.device(Detail::Index(0));
                let through_opencl =
                    || opencl::numbered(0).is_ok_and(|found| !found.is_cpu).then(|| Self::described(first));
                let fallback = || choice.is_none().then(|| Self::described(cpu::best()));
                chosen
                    .map(Ok)
                    .or_else(through_opencl)
                    .or_else(fallback)
                    .transpose()?
                    .ok_or("--device gpu: no GPU was found; `wavefill devices` says why".into())
            }
        }
    }

    /// The same, where `--arch` may say what it has to be.
    pub fn of_arch(
        choice: Option<DeviceChoice>,
        arch: Option<GpuArch>,
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, String> {
        let Some(arch) = arch else { return Self::choose(choice, warn) };
        match (choice, listed_arch(Some(arch))?.1) {
            _ if arch.family.is_opencl() => Err(format!(
                "--arch {}: the host target has no OpenCL kernels; pass --device opencl:N",
                arch.name
            )),
            (Some(DeviceChoice::Named(id)), _) if id == emulator::id_of(&emulator::default_arch()) => {
                Ok(Self::emulating(&arch))
            }
            (None | Some(DeviceChoice::AnyGpu), Some(gpu)) => {
                Self::choose(Some(DeviceChoice::Named(gpu.id)), warn)
            }
            (None, None) => Ok(Self::emulating(&arch)),
            _ => Self::choose(choice, warn).and_then(|target| match GpuArch::named(&target.record.arch) {
                Some(own) if own.name == arch.name => Ok(target),
                _ => Err(format!(
                    "--arch {}: the device {} is {}",
                    arch.name, target.info.id, target.record.arch
                )),
            }),
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.info.is_emulated
    }

    pub fn introduction(&self) -> String {
        let DeviceRecord { id, name, arch, units, .. } = &self.record;
        format!(
            "Device {id}: {name} ({arch}, {units} {}).",
            if self.info.is_native_cpu() { "threads" } else { "units" }
        )
    }

    pub fn driver(&self) -> Option<String> {
        let of_vendor =
            || Sensors::open(&Runtime::load(self.info.vendor?).ok()?, self.info.id.index()).driver();
        self.info.driver.clone().or_else(of_vendor)
    }

    fn described(id: DeviceId) -> Result<Self, String> {
        id.describe().map(Self::new).map_err(|error| match error {
            Error::Unsupported(why)
                if id.is_of(&opencl::PLATFORM) && opencl::numbered(id.index()).is_err() =>
            {
                format!("{why}. {GET_OPENCL}")
            }
            other => other.to_string(),
        })
    }

    pub fn emulating(arch: &GpuArch) -> Self {
        Self::described(emulator::id_of(arch)).expect("it needs nothing of the machine")
    }

    fn new(info: DeviceInfo) -> Self {
        let record = DeviceRecord {
            id: info.id.to_string(),
            name: info.name.clone(),
            arch: info.arch_name.clone(),
            units: info.cus,
            memory_bytes: info.memory_bytes,
            kernel_compiler: info.kernel_compiler.clone(),
            kernels: info.kernels_hash.map(|hash| format!("{hash:016x}")),
            driver: None,
            is_gpu: Some(info.is_gpu),
        };
        let arch = info.arch.clone().map_err(|error| error.to_string());
        Self { info, record, libraries: BTreeMap::new(), arch, code: None, no_blas: None }
    }

    /// What a tuning is kept under, and the planner that restores it. None on the emulator, or with no kernels.
    pub fn tunable(&self) -> Option<(TunedDevice, Planner)> {
        let DeviceRecord { name, arch, units, kernels, .. } = self.record.clone();
        Some((TunedDevice { name, arch, units, kernels: kernels? }, Planner::new(self.arch.as_ref().ok()?)))
    }
}

/// The architecture that a listing is for, and this machine's GPU of that kind, whose units it then has.
pub fn listed_arch(named: Option<GpuArch>) -> Result<(GpuArch, Option<FoundGpu>), String> {
    let vendors = Vendor::ALL
        .into_iter()
        .filter(|&vendor| named.is_none_or(|arch| arch.family.vendor() == Some(vendor)));
    let gpus = vendors.filter_map(|vendor| gpus_of(&Runtime::load(vendor).ok()?).ok()).flatten();
    let known = gpus.filter_map(|gpu| {
        let arch = gpu.code.as_ref().map(|&(arch, _)| arch).ok().or(GpuArch::named(&gpu.info.arch_name))?;
        Some((GpuArch { cus: gpu.info.cus, ..arch }, gpu))
    });
    let present = known
        .filter(|(arch, _)| named.is_none_or(|named| named.name == arch.name))
        .min_by_key(|(_, gpu)| gpu.rank());
    present
        .map(|(arch, gpu)| (arch, Some(gpu)))
        .or(named.map(|arch| (arch, None)))
        .ok_or_else(|| format!("no GPU was found, so name an architecture with --arch: {}", GpuArch::names()))
}
