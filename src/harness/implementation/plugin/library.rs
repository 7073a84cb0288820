//! A shared library behind `include/wavefill_plugin.h`: a user's, or one that `grouped` has built.

use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use super::groups::{FusedGroup, GeneralGroup, PlainGroup};
use super::scales::DeviceScales;
use super::{MAX_VARIANTS, Source};
use crate::arch::Vendor;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::{Clock, FirstUnsupported, LoadedLibrary, PreparedCall, Variants};
use crate::sys::plugin::*;

type Prepare<Raw> = unsafe extern "C" fn(*const Raw, u32, *mut *mut c_void) -> c_int;

/// `wavefill_plugin_list_kernels`, which only the built-in plug-ins have.
type ListKernels =
    unsafe extern "C" fn(*const WavefillGeneralGroup, usize, *mut *const u32, *mut usize) -> c_int;

pub struct Plugin {
    table: WavefillPlugin,
    prepare_general: Option<Prepare<WavefillGeneralGroup>>,
    prepare_fused: Option<Prepare<WavefillFusedGroup>>,
    list_kernels: Option<ListKernels>,
    /// `None` if the plug-in runs on the CPU.
    gpu: Option<Arc<Gpu>>,
    library: LoadedLibrary,
}

struct Prepared<'a> {
    plugin: &'a Plugin,
    state: *mut c_void,
    note: Option<String>,
    /// The problem list, which `state` may point into.
    _group: Rc<dyn Any>,
}

/// # Safety
/// `text` is null or a C string.
unsafe fn one_line(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())?;
    Some(text.trim().replace(char::is_control, " ")).filter(|text| !text.is_empty())
}

impl Plugin {
    /// `path` is absolute, so that the system's loader looks nowhere else. A plug-in is never unloaded, so it keeps its
    /// GPU open for as long as the process lasts.
    pub fn load(path: &Path, gpu: Option<&Arc<Gpu>>) -> Result<&'static Self> {
        let mut magic = [0; 4];
        if File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic != *b"\x7fELF" {
            return Err(invalid("a plug-in is a shared library or a .py file, and this is neither"));
        }
        // SAFETY: the user asked for this code to be run. It is never unloaded.
        let library = Box::leak(Box::new(unsafe { libloading::Library::new(path)? }));
        // SAFETY: the header gives the function this type, and every version's struct starts with its version.
        let table = unsafe {
            let describe = library.get::<unsafe extern "C" fn() -> *const WavefillPlugin>(b"wavefill_plugin");
            let table =
                describe.map_err(|_| invalid("it does not define `wavefill_plugin` with C linkage"))?();
            match table.cast::<u32>().as_ref() {
                None => return Err(invalid("`wavefill_plugin` returned null")),
                Some(1..=WAVEFILL_PLUGIN_VERSION) => *table,
                Some(other) => {
                    return Err(invalid(format!(
                        "it is for version {other} of wavefill_plugin.h, and this wavefill has version {WAVEFILL_PLUGIN_VERSION}"
                    )));
                }
            }
        };
        // SAFETY: the header gives the functions these types.
        let (prepare_general, prepare_fused) = unsafe {
            (
                library.get(b"wavefill_plugin_prepare_general").ok().map(|symbol| *symbol),
                library.get(b"wavefill_plugin_prepare_fused").ok().map(|symbol| *symbol),
            )
        };
        let can_prepare = table.prepare.is_some() || prepare_general.is_some() || prepare_fused.is_some();
        if !can_prepare || table.run.is_none() || table.release.is_none() {
            return Err(invalid("one of `prepare`, `run` and `release` is null"));
        }
        let variants = table.variants;
        if !(1..=MAX_VARIANTS).contains(&variants) {
            return Err(invalid(format!("`variants` is {variants}, and must be 1 to {MAX_VARIANTS}")));
        }
        let gpu_of = |vendor: Vendor| {
            let gpu = gpu.filter(|gpu| gpu.runtime.vendor == vendor);
            let gpu =
                gpu.ok_or_else(|| Error::Unsupported(format!("it needs an {vendor} GPU as the device")))?;
            gpu.runtime.require_shared_with(library).map(|()| gpu.clone())
        };
        let gpu = match table.platform {
            WAVEFILL_PLUGIN_CPU => None,
            WAVEFILL_PLUGIN_HIP => Some(gpu_of(Vendor::Amd)?),
            WAVEFILL_PLUGIN_CUDA => Some(gpu_of(Vendor::Nvidia)?),
            other => {
                return Err(invalid(format!("`platform` is {other}, which wavefill_plugin.h does not have")));
            }
        };
        // SAFETY: the header's promise.
        let description = unsafe { one_line(table.description) }.unwrap_or("no description".into());
        // SAFETY: `grouped/plugins/entry_points.h` gives the function this type.
        let list_kernels = unsafe { library.get(b"wavefill_plugin_list_kernels") }.ok().map(|symbol| *symbol);
        let is_on_cpu = table.platform == WAVEFILL_PLUGIN_CPU;
        let library = LoadedLibrary { is_on_cpu, ..LoadedLibrary::new(description, path) };
        Ok(Box::leak(Box::new(Self { table, prepare_general, prepare_fused, list_kernels, gpu, library })))
    }

    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == WAVEFILL_PLUGIN_OK as c_int {
            return Ok(());
        }
        // SAFETY: the header's promise.
        let why = self.table.last_error.and_then(|last_error| unsafe { one_line(last_error()) });
        let detail = format!("status {status}{}", why.map(|why| format!(": {why}")).unwrap_or_default());
        Err(Error::from_status(function, &detail, status == WAVEFILL_PLUGIN_UNSUPPORTED as c_int))
    }

    fn variants<Raw: 'static, List: 'static>(
        &self,
        prepare: Prepare<Raw>,
        group: Rc<(Raw, List)>,
    ) -> Result<Variants<'_>> {
        let (mut variants, mut unsupported) = (Variants::new(), FirstUnsupported::default());
        for variant in 0..self.table.variants {
            let note = (self.table.variants > 1).then(|| format!("variant {variant}"));
            variants.extend(unsupported.skip(self.prepared(prepare, &group, variant, note))?);
        }
        unsupported.fail_if_empty(variants)
    }

    /// `group` is the header's struct, and the list that it points to.
    fn prepared<Raw: 'static, List: 'static>(
        &self,
        prepare: Prepare<Raw>,
        group: &Rc<(Raw, List)>,
        variant: u32,
        note: Option<String>,
    ) -> Result<Box<dyn PreparedCall + '_>> {
        let mut state = ptr::null_mut();
        // SAFETY: `BoundProblem::all` checked the products against their buffers, and the group outlives the state.
        self.check("`prepare`", unsafe { prepare(&group.0, variant, &mut state) })?;
        Ok(Box::new(Prepared { plugin: self, state, note, _group: group.clone() }))
    }

    /// Up to `max` of a built-in plug-in's kernels that take the group, with its library's own choice first.
    pub fn kernels(&self, group: &GeneralGroup, max: usize) -> Result<Vec<u32>> {
        let list = self.list_kernels.ok_or_else(|| invalid("it does not list its kernels"))?;
        let (mut kernels, mut count) = (ptr::null(), 0);
        // SAFETY: it reads no operand, and points to a list of that length, which lasts until its next call.
        unsafe {
            self.check("its list of kernels", list(&group.0.0, max, &mut kernels, &mut count))?;
            Ok((0..count).map(|index| *kernels.add(index)).collect())
        }
    }

    /// Prepares one variant of a listed kernel.
    pub fn variant(
        &self,
        group: &GeneralGroup,
        variant: u32,
        note: String,
    ) -> Result<Box<dyn PreparedCall + '_>> {
        let prepare = self.prepare_general.ok_or_else(|| invalid("it takes no general groups"))?;
        self.prepared(prepare, &group.0, variant, Some(note))
    }
}

impl Source for Plugin {
    fn library(&self) -> &LoadedLibrary {
        &self.library
    }

    /// Calls the simplest of the plug-in's functions that can describe the group.
    fn prepare(&self, problems: &[BoundProblem], scales: DeviceScales) -> Result<Variants<'_>> {
        let gpu = self.gpu.as_deref();
        if let Some(prepare) = self.table.prepare
            && let Some(PlainGroup(group)) = PlainGroup::new(problems, gpu)
        {
            return self.variants(prepare, group);
        }
        let lacks = |what, function| {
            Err(Error::Unsupported(format!("{what}, since it does not define `wavefill_plugin_{function}`")))
        };
        match (GeneralGroup::new(problems, gpu), self.prepare_general, self.prepare_fused) {
            (Ok(GeneralGroup(group)), Some(prepare), _) => self.variants(prepare, group),
            (.., Some(prepare)) => self.variants(prepare, FusedGroup::new(problems, scales, gpu)?.0),
            (Ok(_), ..) => lacks("it takes only plain f32".into(), "prepare_general"),
            (Err(why), ..) => lacks(why.to_string(), "prepare_fused"),
        }
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::Invalid(why.into())
}

impl PreparedCall for Prepared<'_> {
    fn call(&self) -> Result<()> {
        // SAFETY: `prepare` made the state, and it has not been released.
        self.plugin.check("`run`", unsafe { self.plugin.table.run.expect("`load` checked it")(self.state) })
    }

    fn clock(&self) -> Clock<'_> {
        let (launches_per_call, can_be_captured) = (1, self.plugin.table.can_be_captured != 0);
        let on_gpu = |gpu| Clock::Gpu { gpu, launches_per_call, can_be_captured };
        self.plugin.gpu.as_deref().map_or(Clock::Wall, on_gpu)
    }

    fn is_untrusted(&self) -> bool {
        true
    }

    fn note(&self) -> Option<String> {
        self.note.clone()
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        _ = self.plugin.gpu.as_ref().map(|gpu| gpu.stream.synchronize());
        // SAFETY: its work is done, and the state is not used again.
        unsafe { self.plugin.table.release.expect("`load` checked it")(self.state) };
    }
}
