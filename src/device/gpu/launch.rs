//! The runtimes' ways to start a kernel.

use std::ffi::c_void;
use std::{mem, ptr};

use super::runtime::{Runtime, Table, call, either};
use crate::bindings::cuda;
use crate::device::loader::checked;
use crate::device::{Argument, Cooperation, Grid, RawStream, Teaming};
use crate::error::Result;

impl Runtime {
    pub(super) fn cooperation(&self, index: u32) -> Result<Cooperation> {
        let attribute =
            either!(self, hipDeviceAttributeCooperativeLaunch | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
        Ok(match self.table {
            _ if self.attribute(self.device(index)?, attribute)? == 0 => Cooperation::Refused,
            Table::Hip(table) if table.hipModuleLaunchCooperativeKernel.is_err() => Cooperation::Refused,
            // Only its latest versions capture this call, and a graph may be replayed on another queue.
            Table::Hip(_) => Cooperation::OutsideGraphs,
            Table::Cuda(_) => Cooperation::Anywhere,
        })
    }

    /// # Safety
    /// As for `Device::launch`, and the function's GPU is the thread's.
    pub(super) unsafe fn launch(
        &self,
        stream: RawStream,
        function: *mut c_void,
        grid: Grid,
        argument: Argument,
    ) -> Result<()> {
        let Grid { blocks, threads, lds_bytes, overlaps, teaming, .. } = grid;
        let mut arguments = [argument.as_ptr().cast_mut()];
        let arguments = arguments.as_mut_ptr();
        // SAFETY: every entry point takes one argument, which the call copies, as it does the configuration, for which
        // zeros are valid. The rest is the caller's promise.
        unsafe {
            match (self.table, teaming, overlaps) {
                (_, Teaming::Cooperative(_), _) => call!(
                    self,
                    hipModuleLaunchCooperativeKernel
                        | cuLaunchCooperativeKernel(
                            function.cast(),
                            blocks,
                            1,
                            1,
                            threads,
                            1,
                            1,
                            lds_bytes,
                            stream.cast(),
                            arguments
                        )
                ),
                (Table::Cuda(table), Teaming::Cluster(_), _) | (Table::Cuda(table), _, true) => {
                    let [mut overlap, mut cluster]: [cuda::CUlaunchAttribute; 2] = mem::zeroed();
                    overlap.id = cuda::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
                    overlap.value.programmaticStreamSerializationAllowed = 1;
                    let mut attributes = Vec::from_iter(overlaps.then_some(overlap));
                    if let Teaming::Cluster(size) = teaming {
                        cluster.id = cuda::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
                        let sizes = &mut cluster.value.clusterDim;
                        (sizes.x, sizes.y, sizes.z) = (size, 1, 1);
                        attributes.push(cluster);
                    }
                    let mut config: cuda::CUlaunchConfig = mem::zeroed();
                    (config.gridDimX, config.gridDimY, config.gridDimZ) = (blocks, 1, 1);
                    (config.blockDimX, config.blockDimY, config.blockDimZ) = (threads, 1, 1);
                    (config.sharedMemBytes, config.hStream) = (lds_bytes, stream.cast());
                    (config.attrs, config.numAttrs) = (attributes.as_mut_ptr(), attributes.len() as u32);
                    checked!(
                        self,
                        table,
                        cuLaunchKernelEx(&config, function.cast(), arguments, ptr::null_mut())
                    )
                }
                _ => call!(
                    self,
                    hipModuleLaunchKernel
                        | cuLaunchKernel(
                            function.cast(),
                            blocks,
                            1,
                            1,
                            threads,
                            1,
                            1,
                            lds_bytes,
                            stream.cast(),
                            arguments,
                            ptr::null_mut()
                        )
                ),
            }
        }
    }
}
