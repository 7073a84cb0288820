//! Builds kernels, and caches their binaries on disk.

use std::ffi::CString;
use std::io::{self, Write};
use std::path::Path;
use std::{fs, ptr};

use xxhash_rust::xxh3::xxh3_128;

use super::api::{Handle, Kernel, Properties, call, create, text};
use super::device::OpenCl;
use crate::backend::compiling::{Subject, compiling};
use crate::error::{Error, Result};
use crate::kernels::opencl::with_includes;
use crate::sys::opencl::*;

const OPTIONS: &std::ffi::CStr = c"-cl-std=CL1.2 -w";

struct Program(Handle<_cl_program>);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the program, and the driver retains it for its kernels.
        _ = unsafe { call!(clReleaseProgram(self.0.0)) };
    }
}

/// A file starts with the hash of the rest, since drivers crash on a damaged binary.
fn read_binary(path: &Path) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (hash, binary) = file.split_first_chunk()?;
    (u128::from_le_bytes(*hash) == xxh3_128(binary)).then(|| binary.to_vec())
}

fn new_file_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))
}

fn write_binary(path: &Path, binary: impl FnOnce() -> Option<Vec<u8>>) -> Option<()> {
    let mut file = new_file_in(path.parent()?).ok()?;
    let binary = binary()?;
    file.write_all(&[&xxh3_128(&binary).to_le_bytes(), &binary[..]].concat()).ok()?;
    file.persist(path).ok().map(drop)
}

impl Program {
    fn from_source(device: &OpenCl, source: &str) -> Result<Self> {
        let (mut start, len) = (source.as_ptr().cast(), source.len());
        // SAFETY: the context is alive, and the one text has this length.
        Self(unsafe { create!(clCreateProgramWithSource(device.context.0, 1, &mut start, &len))? })
            .build(device)
    }

    fn from_binary(device: &OpenCl, binary: &[u8]) -> Result<Self> {
        let (mut start, len, id) = (binary.as_ptr(), binary.len(), device.properties.id.0);
        // SAFETY: as above, and this driver made these very bytes for this device.
        let program = unsafe {
            create!(clCreateProgramWithBinary(device.context.0, 1, &id, &len, &mut start, ptr::null_mut()))?
        };
        Self(program).build(device)
    }

    fn build(self, device: &OpenCl) -> Result<Self> {
        let (program, id) = (self.0.0, device.properties.id.0);
        // SAFETY: the program belongs to this device, and `text` passes a buffer with its true capacity.
        unsafe {
            let built = call!(clBuildProgram(program, 1, &id, OPTIONS.as_ptr(), None, ptr::null_mut()));
            let Err(error) = built else { return Ok(self) };
            let log = text(|size, to, len| {
                call!(clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, size, to, len))
            });
            Err(Error::Device(format!("{error} on {}:\n{}", device.properties.name, log.unwrap_or_default())))
        }
    }

    fn binary(&self) -> Option<Vec<u8>> {
        // SAFETY: the program has one device, so each query takes one word. The second points to a large enough buffer.
        let query = |what, word: *mut usize| unsafe {
            call!(clGetProgramInfo(self.0.0, what, size_of::<usize>(), word.cast(), ptr::null_mut())).ok()
        };
        let mut len = 0;
        query(CL_PROGRAM_BINARY_SIZES, &mut len)?;
        let mut binary = vec![0u8; len];
        query(CL_PROGRAM_BINARIES, &mut binary.as_mut_ptr().expose_provenance())?;
        (len > 0).then_some(binary)
    }

    fn kernel(&self, name: &str) -> Result<Kernel> {
        let name = CString::new(name).expect("a kernel's name is a word");
        // SAFETY: the program is built.
        let handle = unsafe { create!(clCreateKernel(self.0.0, name.as_ptr())) }?;
        Ok(Kernel { handle, has_been_launched: false.into() })
    }
}

impl OpenCl {
    /// Builds the kernel `name`. `source` may include those in `opencl/` and any of `files`, each a name and a text. A
    /// cache that cannot be read or written only costs time.
    pub fn kernel(&self, source: &str, files: &[(&str, &str)], name: &str) -> Result<Kernel> {
        compiling(|| self.subject(), || self.load_or_build(source, files, name))
    }

    pub(super) fn subject(&self) -> Subject {
        let again = "so only the driver's own cache can spare the next run this wait";
        let caching =
            match self.program_cache.as_deref().map(|folder| (folder.display(), new_file_in(folder))) {
                Some((folder, Ok(_))) => format!("They are cached in {folder} for the next run."),
                Some((folder, Err(error))) => {
                    format!("{folder} cannot be written ({}), {again}.", error.kind())
                }
                None => format!("WAVEFILL_OPENCL_CACHE is off, {again}."),
            };
        Subject { what: format!("OpenCL kernels for {} at their first use", self.properties.name), caching }
    }

    fn load_or_build(&self, source: &str, files: &[(&str, &str)], name: &str) -> Result<Kernel> {
        let Properties { platform, name: device, driver, .. } = self.properties;
        let source = with_includes(source, files);
        let key = format!("{platform}\n{device}\n{driver}\n{OPTIONS:?}\n{source}");
        let file = format!("{:032x}", xxh3_128(key.as_bytes()));
        let path = self.program_cache.as_ref().map(|folder| folder.join(file));
        let load = |path| Program::from_binary(self, &read_binary(path)?).ok()?.kernel(name).ok();
        if let Some(kernel) = path.as_deref().and_then(load) {
            return Ok(kernel);
        }
        let program = Program::from_source(self, &source).map_err(|error| error.with_context(name))?;
        path.and_then(|path| write_binary(&path, || program.binary()));
        program.kernel(name)
    }
}
