//! HIP and CUDA's driver API as one runtime: loading it, and asking what devices it has.

use std::ffi::c_char;
use std::path::PathBuf;
use std::{mem, ptr};

use libloading::Library;

use crate::arch::{GpuArch, Vendor};
use crate::backend::loader::{self, Loaded, checked, function, status_name, text_of};
use crate::error::{Error, Result};
use crate::sys::{cuda, hip, hip6};

pub(super) enum Table {
    Hip(Box<hip::Hip>),
    Cuda(Box<cuda::Cuda>),
}

/// Calls the HIP function or its CUDA equivalent. The arguments must fit both signatures, so pass handles with `as _`
/// and constants with `either!`.
macro_rules! call {
    ($runtime:expr, $hip:ident | $cuda:ident ($($argument:expr),*)) => {
        match $runtime.table {
            $crate::backend::gpu::runtime::Table::Hip(table) => {
                $crate::backend::loader::checked!($runtime, table, $hip($($argument),*))
            }
            $crate::backend::gpu::runtime::Table::Cuda(table) => {
                $crate::backend::loader::checked!($runtime, table, $cuda($($argument),*))
            }
        }
    };
}

macro_rules! either {
    ($runtime:expr, $hip:ident | $cuda:ident) => {
        match $runtime.table {
            $crate::backend::gpu::runtime::Table::Hip(_) => $crate::sys::hip::$hip,
            $crate::backend::gpu::runtime::Table::Cuda(_) => $crate::sys::cuda::$cuda,
        }
    };
}
pub(super) use {call, either};

#[derive(Clone)]
pub struct Runtime {
    pub(super) table: &'static Table,
    pub vendor: Vendor,
    pub path: PathBuf,
}

#[derive(Debug, Clone)]
pub struct GpuInfo {
    pub name: String,
    pub arch_name: String,
    pub cus: u32,
    pub memory_bytes: u64,
    /// Whether the GPU is part of a processor and shares its memory.
    #[cfg_attr(not(feature = "harness"), expect(dead_code, reason = "only the harness reads it"))]
    pub is_integrated: bool,
}

impl GpuInfo {
    /// An architecture, with this device's card, CUs and dies.
    pub fn on(&self, arch: GpuArch) -> GpuArch {
        arch.on_device(&self.name, self.cus)
    }
}

impl Runtime {
    fn names(vendor: Vendor) -> Vec<String> {
        match vendor {
            Vendor::Amd => [7, 6, 5].map(|major| format!("libamdhip64.so.{major}")).to_vec(),
            Vendor::Nvidia => vec!["libcuda.so.1".into()],
        }
    }

    /// The files that the program may have loaded. PyTorch's ROCm wheels bring one with no version in its name.
    fn names_when_loaded(vendor: Vendor) -> Vec<PathBuf> {
        let names = Self::names(vendor).into_iter().map(PathBuf::from);
        match vendor {
            Vendor::Amd => loader::loaded_hip_runtimes()
                .into_iter()
                .chain(names)
                .chain(["libamdhip64.so".into()])
                .collect(),
            Vendor::Nvidia => names.collect(),
        }
    }

    pub fn load(vendor: Vendor) -> Result<Self> {
        let Loaded { table, path } =
            loader::load(vendor, &Self::names(vendor), &[], |library| Self::bind(vendor, library))?;
        Ok(Self { table, vendor, path })
    }

    pub fn is_loaded(vendor: Vendor) -> bool {
        loader::already_loaded(&Self::names_when_loaded(vendor), |_| Ok(())).is_some()
    }

    /// The runtime that the program has already loaded, if any, since another would not know its streams or memory.
    pub fn of_this_program(vendor: Vendor) -> Result<Self> {
        let bind = |library| Self::bind(vendor, library);
        match loader::already_loaded(&Self::names_when_loaded(vendor), bind) {
            Some(loaded) => loaded.map(|Loaded { table, path }| Self { table, vendor, path }),
            None => Self::load(vendor),
        }
    }

    fn bind(vendor: Vendor, library: Library) -> Result<Table> {
        // SAFETY: the library has the name of the one that the bindings describe.
        unsafe {
            Ok(match vendor {
                Vendor::Amd => Table::Hip(hip::Hip::from_library(library)?.into()),
                Vendor::Nvidia => Table::Cuda(cuda::Cuda::from_library(library)?.into()),
            })
        }
    }

    pub(super) fn check(&self, function: &str, status: u32) -> Result<()> {
        if status == either!(self, hipSuccess | CUDA_SUCCESS) {
            return Ok(());
        }
        self.forget_error();
        let mut name: *const c_char = ptr::null();
        // SAFETY: both take any status, and give a static string or leave null.
        let name = unsafe {
            match self.table {
                Table::Hip(table) => name = function!(table, hipGetErrorName)?(status),
                Table::Cuda(table) => _ = function!(table, cuGetErrorName)?(status, &mut name),
            }
            status_name(name, status)
        };
        let is_out_of_memory = status == either!(self, hipErrorOutOfMemory | CUDA_ERROR_OUT_OF_MEMORY);
        Err(Error::from_status(function, &name, is_out_of_memory))
    }

    pub fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the first takes only flags, and the second writes one integer.
        unsafe {
            call!(self, hipInit | cuInit(0))?;
            call!(self, hipGetDeviceCount | cuDeviceGetCount(&mut count))?;
        }
        Ok(count as u32)
    }

    pub(super) fn device(&self, index: u32) -> Result<i32> {
        self.device_count()?;
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self, hipDeviceGet | cuDeviceGet(&mut device, index as i32))? };
        Ok(device)
    }

    pub(super) fn attribute(&self, device: i32, attribute: u32) -> Result<u32> {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self, hipDeviceGetAttribute | cuDeviceGetAttribute(&mut value, attribute, device))? };
        Ok(value as u32)
    }

    fn arch_name(&self, device: i32) -> Result<String> {
        let Table::Hip(table) = self.table else {
            let major = self.attribute(device, cuda::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = self.attribute(device, cuda::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            return Ok(format!("sm_{major}{minor}"));
        };
        // SAFETY: the library is the one that is loaded already, and zero is valid for every field. ROCm 6
        // enlarged the struct under a new symbol, and each symbol writes the layout of its own bindings.
        let name = unsafe {
            match hip6::Hip6::new(&self.path).ok().filter(|newer| newer.hipGetDevicePropertiesR0600.is_ok()) {
                Some(newer) => {
                    let mut properties = mem::zeroed();
                    checked!(self, newer, hipGetDevicePropertiesR0600(&mut properties, device))?;
                    properties.gcnArchName
                }
                None => {
                    let mut properties = mem::zeroed();
                    checked!(self, table, hipGetDeviceProperties(&mut properties, device))?;
                    properties.gcnArchName
                }
            }
        };
        // Features follow the name, as in gfx90a:sramecc+:xnack-. Our code objects run with any.
        Ok(text_of(&name).split(':').next().unwrap_or_default().into())
    }

    pub fn describe(&self, index: u32) -> Result<GpuInfo> {
        let device = self.device(index)?;
        let (mut name, mut memory_bytes) = ([0; 256], 0);
        // SAFETY: the first is told the length of `name`, and the second writes one size.
        unsafe {
            call!(self, hipDeviceGetName | cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
            call!(self, hipDeviceTotalMem | cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        }
        let arch_name = self.arch_name(device)?;
        let cus =
            either!(self, hipDeviceAttributeMultiprocessorCount | CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        // Some ROCm installations have no marketing name for a card.
        let name = Some(text_of(&name)).filter(|name| !name.is_empty());
        let integrated = either!(self, hipDeviceAttributeIntegrated | CU_DEVICE_ATTRIBUTE_INTEGRATED);
        Ok(GpuInfo {
            name: name.unwrap_or_else(|| format!("{} {arch_name}", self.vendor)),
            // Before ROCm 6.2, HIP calls every GPU discrete.
            is_integrated: self.attribute(device, integrated)? != 0 || GpuArch::is_integrated(&arch_name),
            arch_name,
            cus: self.attribute(device, cus)?,
            memory_bytes: memory_bytes as u64,
        })
    }

    /// The rate of the clock in blocks' timestamps.
    pub(super) fn ticks_per_us(&self, index: u32) -> Result<f64> {
        if self.vendor == Vendor::Nvidia {
            return Ok(1000.0);
        }
        let device = self.device(index)?;
        let reported = self.attribute(device, hip::hipDeviceAttributeWallClockRate);
        Ok(match (reported, self.arch_name(device)?.as_str()) {
            (Ok(kilohertz @ 1..), _) => f64::from(kilohertz) / 1e3,
            // Older runtimes do not report the rate.
            (_, "gfx906" | "gfx908" | "gfx90a") => 25.0,
            _ => 100.0,
        })
    }

    /// Clears HIP's last error, which rocBLAS, a plug-in or the calling program would otherwise take for its own.
    pub fn forget_error(&self) {
        if let Table::Hip(table) = self.table
            && let Ok(last_error) = function!(table, hipGetLastError)
        {
            // SAFETY: it takes no arguments.
            unsafe { last_error() };
        }
    }
}

#[cfg(feature = "harness")]
impl Runtime {
    /// The major and minor version of HIP, or of the newest CUDA that the driver supports.
    pub fn version(&self) -> Result<(u32, u32)> {
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self, hipRuntimeGetVersion | cuDriverGetVersion(&mut version))? };
        let version = version as u32;
        Ok(match self.vendor {
            Vendor::Amd => (version / 10_000_000, version / 100_000 % 100),
            Vendor::Nvidia => (version / 1000, version / 10 % 100),
        })
    }

    /// The GPU's domain:bus:device.function. Unlike its index, this is the same in sysfs and NVML.
    pub fn pci_id(&self, index: u32) -> Result<String> {
        let (device, mut id) = (self.device(index)?, [0; 32]);
        // SAFETY: the call is given the length of `id`.
        unsafe {
            call!(self, hipDeviceGetPCIBusId | cuDeviceGetPCIBusId(id.as_mut_ptr(), id.len() as i32, device))?
        };
        Ok(text_of(&id))
    }

    /// Loads one of the vendor's libraries. AMD's must be of this runtime's own installation, and link no other.
    pub fn load_library<Table>(
        &self,
        names: &[String],
        bind: impl FnOnce(Library) -> Result<Table>,
    ) -> Result<Loaded<Table>> {
        let bind = |library| self.require_shared_with(&library).and_then(|()| bind(library));
        match self.vendor {
            Vendor::Amd => loader::load_for_hip(&self.path, names, bind),
            Vendor::Nvidia => loader::load(self.vendor, names, &[], bind),
        }
    }

    /// Refuses a library that brought a HIP runtime of its own, which would not know our streams or memory.
    /// All of CUDA's runtimes share the one driver.
    pub fn require_shared_with(&self, library: &Library) -> Result<()> {
        let Table::Hip(table) = self.table else { return Ok(()) };
        // SAFETY: the symbol's address is only compared.
        let theirs = unsafe { library.get::<*const ()>(b"hipMalloc") };
        if theirs.is_ok_and(|theirs| table.hipMalloc.as_ref().is_ok_and(|&ours| ours as *const () != *theirs))
        {
            let ours = self.path.display();
            return Err(Error::Unsupported(format!("it was built for another HIP runtime than {ours}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs the HIP runtime"]
    fn the_real_hip_runtime_loads_and_has_every_function_that_is_bound() {
        let runtime = Runtime::load(Vendor::Amd).unwrap();
        assert!((5..=7).contains(&runtime.version().unwrap().0));
        let Table::Hip(table) = runtime.table else { panic!("it is HIP") };
        // SAFETY: it takes any status, and the library is loaded already. Symbols are only looked up.
        unsafe {
            let name = function!(table, hipGetErrorName).unwrap()(hip::hipErrorOutOfMemory);
            assert_eq!(status_name(name, 0), "hipErrorOutOfMemory");
            let library = Library::new(&runtime.path).unwrap();
            let bound: Vec<_> = include_str!("../../sys/hip.rs").split("get(b\"").skip(1).collect();
            assert!(bound.len() > 30);
            for name in bound.iter().map(|rest| rest.split('\\').next().unwrap()) {
                let is_too_new =
                    name == "hipModuleLaunchCooperativeKernel" && runtime.version().unwrap() < (5, 7);
                assert!(is_too_new || library.get::<*const ()>(name.as_bytes()).is_ok(), "{name}");
            }
        }
    }
}
