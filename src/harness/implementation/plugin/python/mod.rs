//! A plug-in that is a Python file. The worker embeds the user's Python, and the `.py` files here run in it.

mod embedded;
mod interpreter;
mod tensors;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use embedded::Host;
pub use interpreter::Interpreter;
use serde::Deserialize;
use serde_json::json;
use tensors::describe;

use super::scales::DeviceScales;
use super::{MAX_VARIANTS, Source};
use crate::arch::Vendor;
use crate::backend::gpu::{Gpu, Runtime};
use crate::backend::loader;
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::{
    Clock, Context, LoadedLibrary, PreparedCall, Variants, report_progress,
};

pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"))
}

/// PyTorch, set up for the worker's device. All Python plug-ins share it.
struct Torch {
    host: &'static Host,
    /// `None` if the tensors are on the CPU.
    gpu: Option<Arc<Gpu>>,
}

pub struct Script {
    torch: Rc<Torch>,
    index: usize,
    library: LoadedLibrary,
}

#[derive(Deserialize)]
struct Variant {
    handle: usize,
    name: Option<String>,
    can_be_captured: bool,
}

struct Prepared<'a> {
    torch: &'a Torch,
    variant: Variant,
    _scales: Rc<DeviceScales>,
}

impl Torch {
    fn start(gpu: Option<Arc<Gpu>>) -> Result<Self> {
        let host = Host::get()?;
        let device = gpu.as_ref().map(|gpu| {
            let (vendor, stream) = (gpu.runtime.vendor.to_string(), gpu.stream.handle().expose_provenance());
            json!({"vendor": vendor, "index": gpu.index, "stream": stream})
        });
        gpu.iter().try_for_each(|gpu| require_one_hip_runtime(&gpu.runtime))?;
        host.ask::<()>("start", json!([device]))?;
        Ok(Self { host, gpu })
    }
}

/// A second runtime would not know our stream or memory.
fn require_one_hip_runtime(ours: &Runtime) -> Result<()> {
    let loaded = loader::loaded_hip_runtimes();
    match loaded.iter().find(|&file| ours.vendor == Vendor::Amd && *file != loaded[0]) {
        Some(other) => {
            let [first, other] = [&loaded[0], other].map(|file| file.display());
            Err(Error::Invalid(format!(
                "wavefill and PyTorch have loaded two HIP runtimes, {first} and {other}"
            )))
        }
        None => Ok(()),
    }
}

impl Script {
    pub fn load(path: &Path, context: &Context) -> Result<Self> {
        let torch = context.load_once("PyTorch", || Torch::start(context.gpu.clone()).map(Rc::new))?.clone();
        report_progress();
        let (index, description) = torch.host.ask("load", json!([path.as_os_str().as_bytes()]))?;
        report_progress();
        let library =
            LoadedLibrary { is_on_cpu: torch.gpu.is_none(), ..LoadedLibrary::new(description, path) };
        Ok(Self { torch, index, library })
    }
}

impl Source for Script {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    fn prepare(&self, problems: &[BoundProblem], scales: DeviceScales) -> Result<Variants<'_>> {
        let (torch, described) = (&*self.torch, describe(problems, &scales)?);
        let variants: Vec<Variant> = torch.host.ask("prepare", json!([self.index, described]))?;
        let scales = Rc::new(scales);
        let prepared = |variant| Box::new(Prepared { torch, variant, _scales: scales.clone() }) as _;
        let calls = Variants::from_iter(variants.into_iter().map(prepared));
        if calls.len() > MAX_VARIANTS as usize {
            let count = calls.len();
            return Err(Error::Invalid(format!("it has {count} variants, and the limit is {MAX_VARIANTS}")));
        }
        Ok(calls)
    }
}

impl PreparedCall for Prepared<'_> {
    fn call(&self) -> Result<()> {
        self.torch.host.run(self.variant.handle)
    }

    fn clock(&self) -> Clock<'_> {
        let (launches_per_call, can_be_captured) = (1, self.variant.can_be_captured);
        let on_gpu = |gpu| Clock::Gpu { gpu, launches_per_call, can_be_captured };
        self.torch.gpu.as_deref().map_or(Clock::Wall, on_gpu)
    }

    fn note(&self) -> Option<String> {
        self.variant.name.as_ref().map(|name| format!("variant {name}"))
    }

    fn is_untrusted(&self) -> bool {
        true
    }

    fn likely_mistake(&self) -> Option<String> {
        let unread: Vec<String> = self.torch.host.ask("unread", json!([self.variant.handle])).ok()?;
        (!unread.is_empty()).then(|| format!("it never read the products' {}", unread.join(", ")))
    }

    fn is_python(&self) -> bool {
        true
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        _ = self.torch.gpu.as_ref().map(|gpu| gpu.stream.synchronize());
        _ = self.torch.host.ask::<()>("release", json!([self.variant.handle]));
    }
}
