//! What every call on a caller-owned workspace does.

use std::sync::Arc;

use crate::arch::Arch;
use crate::backend::{Buffer, Queue, RawStream};
use crate::error::{Error, Result};
use crate::exec::Executable;
use crate::exec::launch::{Kernel, KernelArgument};
use crate::kernels::TABLE_UPLOAD;
use crate::plan::Workspace;
use crate::sys::kernel::{CHUNK_VECTORS, UploadChunk};

/// The workspace is aligned to a vector, and is uploaded in whole vectors.
pub const VECTOR_BYTES: usize = 16;

/// Where a call runs.
///
/// Running one is sound if the stream is alive and of the device that was planned for; that device holds the
/// workspace and each operand, as large as planned, until the stream is done; and nothing that is written overlaps
/// anything else.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Gives the device and the timeout flag. Its stream is not used.
    pub queue: &'a Arc<Queue>,
    pub stream: RawStream,
    pub workspace: *mut u8,
}

impl Call<'_> {
    /// Runs the launches that `build` adds, after those that upload their tables and zeros.
    ///
    /// # Safety
    /// See `Call`. The launches stay within the operands and the layout.
    pub(super) unsafe fn run(
        self,
        arch: &Arch,
        layout: Workspace,
        build: impl FnOnce(&mut Executable),
    ) -> Result<()> {
        const CHUNK_BYTES: usize = CHUNK_VECTORS as usize * VECTOR_BYTES;
        require_aligned("the workspace", self.workspace, layout.bytes > 0, VECTOR_BYTES)?;
        // SAFETY: the caller's promise.
        let workspace = unsafe { Buffer::borrowing(&self.queue.device, self.workspace, layout.bytes) };
        let mut executable = Executable::new(self.queue, workspace, layout);
        build(&mut executable);

        let tables = std::mem::take(&mut executable.tables);
        let uploads = tables.chunks(CHUNK_BYTES).enumerate().map(|(index, given)| {
            let (start, mut chunk) = (index * CHUNK_BYTES, Box::<UploadChunk>::default());
            // The last chunk also writes the zeros.
            let end = if start + given.len() == tables.len() { layout.partials } else { start + given.len() };
            bytemuck::cast_slice_mut(chunk.words.as_flattened_mut())[..given.len()].copy_from_slice(given);
            chunk.to = self.workspace.wrapping_add(start).cast();
            [chunk.given, chunk.vectors] =
                [given.len(), end - start].map(|bytes| bytes.div_ceil(VECTOR_BYTES) as u32);
            Kernel::setup(&TABLE_UPLOAD, arch, chunk.vectors, KernelArgument::UploadChunk(chunk))
        });
        executable.kernels.splice(..0, uploads);
        // SAFETY: the caller's promise.
        unsafe { executable.submit(self.stream) }
    }
}

pub fn require_aligned(name: &str, start: *const u8, is_used: bool, alignment: usize) -> Result<()> {
    match is_used && (start.is_null() || !start.addr().is_multiple_of(alignment)) {
        true => Err(Error::Invalid(format!("{name} is null, or does not start on {alignment} bytes"))),
        false => Ok(()),
    }
}
