//! The worker's side of a kernel's check: it prepares the kernel's cases, and then runs one at a time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::case::{Case, Finding};
use super::catalog::{cases_of, entries_of};
use crate::backend::{Argument, Grid, Queue};
use crate::error::{Error, Result};
use crate::kernels::Element;
use crate::plan::Planner;
use crate::sys::kernel::Launch;

#[derive(Default)]
pub struct Session {
    cases: Vec<Case>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CaseSummary {
    pub name: String,
    /// A kernel that it also launches, and that has failed. The case could then not tell which of the two is at fault.
    pub blocked_by: Option<String>,
    /// Whether a driver may still compile during it. PoCL, for one, finishes a kernel at its first launch.
    pub may_compile: bool,
}

impl Session {
    /// Fails if the device cannot even fill and return a buffer, which is no kernel's fault.
    pub fn ping(queue: &Queue) -> Result<()> {
        match queue.download(&queue.zeros::<u32>(1)?)?[..] {
            [0] => Ok(()),
            _ => Err(Error::Device("it does not return what was written to it".into())),
        }
    }

    /// Plans the kernel's cases, and on OpenCL compiles what they launch.
    pub fn prepare(&mut self, queue: &Queue, kernel: &str, failed: &[String]) -> Result<Vec<CaseSummary>> {
        let arch = queue.device.arch()?;
        let entry = entries_of(&arch).into_iter().find(|entry| entry.name == kernel);
        let entry = entry.ok_or_else(|| Error::Unsupported(format!("{} has no such kernel", arch.name())))?;
        let failed = Vec::from_iter(failed.iter().filter(|name| *name != kernel).cloned());
        let blocker = |case: &Case| {
            failed.iter().find(|&name| case.kernels.iter().any(|other| other.name == name)).cloned()
        };
        self.cases = cases_of(entry, &arch, &Planner::new(arch))?;
        if self.cases.iter().any(|case| blocker(case).is_some())
            && let Ok(replanned) = cases_of(entry, &arch, &Planner::avoiding(arch, &failed))
        {
            self.cases = replanned;
        }

        let (is_opencl, mut compiled) = (arch.gpu().is_some_and(|gpu| gpu.family.is_opencl()), Vec::new());
        let summarize = |case: &Case| {
            if !case.kernels.contains(&entry) {
                return Err(Error::Unsupported(format!("the plan for {} does not launch it", case.name)));
            }
            let (blocked_by, known) = (blocker(case), compiled.len());
            for &launched in case.kernels.iter().filter(|_| is_opencl && blocked_by.is_none()) {
                if !compiled.contains(&(launched, case.dtype)) {
                    let launch = Launch { dtype: Element::planned(case.dtype).tag, ..Launch::default() };
                    let grid = Grid::new(0, launched.threads, 0);
                    // SAFETY: OpenCL compiles the kernel, and with no blocks enqueues nothing.
                    unsafe { queue.device.launch(queue.stream(), launched, grid, Argument::Table(&launch))? };
                    compiled.push((launched, case.dtype));
                }
            }
            Ok(CaseSummary { name: case.name.clone(), blocked_by, may_compile: compiled.len() > known })
        };
        self.cases.iter().map(summarize).collect()
    }

    pub fn run(&self, queue: &Arc<Queue>, index: usize) -> Result<Finding> {
        let case =
            self.cases.get(index).ok_or_else(|| Error::Invalid(format!("there is no case {index}")))?;
        (case.run)(queue)
    }
}
