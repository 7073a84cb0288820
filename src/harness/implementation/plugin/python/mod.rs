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

pub struct Script {
    host: &'static Host,
    /// `None` if the tensors are on the CPU.
    gpu: Option<Arc<Gpu>>,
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
    script: &'a Script,
    variant: Variant,
    _scales: Rc<DeviceScales>,
}

/// Sets PyTorch up for the worker's device. All Python plug-ins share it.
fn start(gpu: Option<&Gpu>) -> Result<&'static Host> {
    let host = Host::get()?;
    let device = gpu.map(|gpu| {
        let (vendor, stream) = (gpu.runtime.vendor.to_string(), gpu.stream.handle().expose_provenance());
        json!({"vendor": vendor, "index": gpu.index, "stream": stream})
    });
    gpu.iter().try_for_each(|gpu| require_one_hip_runtime(&gpu.runtime))?;
    host.ask::<()>("start", json!([device])).map(|()| host)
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
        let gpu = context.gpu.clone();
        let host = *context.load_once("PyTorch", || start(gpu.as_deref()))?;
        report_progress();
        let (index, description) = host.ask("load", json!([path.as_os_str().as_bytes()]))?;
        report_progress();
        let library = LoadedLibrary { is_on_cpu: gpu.is_none(), ..LoadedLibrary::new(description, path) };
        Ok(Self { host, gpu, index, library })
    }
}

impl Source for Script {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    fn prepare(&self, problems: &[BoundProblem], scales: DeviceScales) -> Result<Variants<'_>> {
        let described = describe(problems, &scales)?;
        let variants: Vec<Variant> = self.host.ask("prepare", json!([self.index, described]))?;
        let scales = Rc::new(scales);
        let prepared = |variant| Box::new(Prepared { script: self, variant, _scales: scales.clone() }) as _;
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
        self.script.host.run(self.variant.handle)
    }

    fn clock(&self) -> Clock<'_> {
        let (launches_per_call, can_be_captured) = (1, self.variant.can_be_captured);
        let on_gpu = |gpu| Clock::Gpu { gpu, launches_per_call, can_be_captured };
        self.script.gpu.as_deref().map_or(Clock::Wall, on_gpu)
    }

    fn note(&self) -> Option<String> {
        self.variant.name.as_ref().map(|name| format!("variant {name}"))
    }

    fn is_untrusted(&self) -> bool {
        true
    }

    fn likely_mistake(&self) -> Option<String> {
        let unread: Vec<String> = self.script.host.ask("unread", json!([self.variant.handle])).ok()?;
        (!unread.is_empty()).then(|| format!("it never read the products' {}", unread.join(", ")))
    }

    fn is_python(&self) -> bool {
        true
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        _ = self.script.gpu.as_ref().map(|gpu| gpu.stream.synchronize());
        _ = self.script.host.ask::<()>("release", json!([self.variant.handle]));
    }
}
