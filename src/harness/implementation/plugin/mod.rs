//! Users' own implementations: shared libraries, and Python files.

mod groups;
mod library;
mod python;
mod scales;

use std::path::PathBuf;

pub use groups::GeneralGroup;
pub use library::Plugin;
use python::Script;
pub use python::{Interpreter, is_script};
use scales::{DeviceScales, ScaleImage};

use super::{
    CallsByVariant, Context, GemmTask, Implementation, LoadedLibrary, Role, Variants, report_progress,
};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;

/// Far more than can be timed, so a larger number is the plug-in's mistake.
const MAX_VARIANTS: u32 = 1024;

/// A plug-in as `--plugin` names it.
pub struct PluginFile {
    pub name: String,
    pub path: PathBuf,
}

/// A loaded plug-in.
trait Source {
    fn library(&self) -> &LoadedLibrary;

    /// Prepares each variant that supports the group. The operands must be on the plug-in's device.
    fn prepare(&self, problems: &[BoundProblem], scales: DeviceScales) -> Result<Variants<'_>>;
}

impl PluginFile {
    fn open<'a>(&self, context: &'a Context) -> Result<&'a dyn Source> {
        let (path, key) = (&self.path, format!("{:?}", self.path));
        Ok(match is_script(path) {
            true => context.load_once(&key, || Script::load(path, context))?,
            false => *context.load_once(&key, || Plugin::load(path, context.gpu.as_ref()))?,
        })
    }
}

impl Implementation for PluginFile {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn role(&self) -> Role<'_> {
        Role::Plugin(&self.path)
    }

    fn probe(&self, context: &Context) -> Result<LoadedLibrary> {
        Ok(self.open(context)?.library().clone())
    }

    fn prepare_gemms<'a>(&self, context: &'a Context, task: GemmTask) -> Result<CallsByVariant<'a>> {
        if task.copies[0].is_empty() {
            return Err(Error::Unsupported("there is nothing to compute".into()));
        }
        let (plugin, scales) = (self.open(context)?, ScaleImage::of(&task.copies[0]));
        let queue = if plugin.library().is_on_cpu { &context.host_queue } else { &context.queue };
        let mut by_variant = CallsByVariant::new();
        for (copy, problems) in task.copies.iter().enumerate() {
            // Each copy has its own scales, so that they are as cold as the operands.
            let variants = plugin.prepare(problems, scales.upload(queue)?)?;
            if copy == 0 {
                // Python does much on first use. An autotuner would add to C many times, and whatever is cached from A
                // and B must come from the zeros that they hold now, since that work would never be timed.
                for call in variants.iter().filter(|call| call.is_python()) {
                    call.call()?;
                    report_progress();
                }
                by_variant.resize_with(variants.len(), Vec::new);
            } else if variants.len() != by_variant.len() {
                return Err(Error::Unsupported("it takes some copies of the operands and not others".into()));
            }
            by_variant.iter_mut().zip(variants).for_each(|(calls, call)| calls.push(call));
            report_progress();
        }
        Ok(by_variant)
    }
}
