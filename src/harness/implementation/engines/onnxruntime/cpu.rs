//! ONNX Runtime's CPU provider.

use ort_sys::GraphOptimizationLevel::{ORT_ENABLE_ALL, ORT_ENABLE_EXTENDED};

use super::OnnxRuntime;
use super::session::{Options, SessionCall};
use crate::error::Result;
use crate::harness::implementation::engines::model::{OnnxModel, refusal};
use crate::harness::implementation::{Clock, NetworkTask, Variants};
use crate::harness::workload::NetworkSpec;

pub fn prepare<'a>(
    runtime: &'a OnnxRuntime,
    model: &OnnxModel,
    task: &NetworkTask,
    thread_counts: &[usize],
) -> Result<Variants<'a>> {
    // Around a lone convolution, converting to the blocked layout and back can cost more than it saves.
    let unblocked = matches!(task.spec, NetworkSpec::Logged(_)).then_some((ORT_ENABLE_EXTENDED, ", NCHW"));
    let mut variants = Variants::new();
    for (level, layout) in [(ORT_ENABLE_ALL, "")].into_iter().chain(unblocked) {
        for &threads in thread_counts {
            let options = Options::new(runtime, model, level)?;
            // With a stated count it pins no thread.
            options.set_threads(threads)?;
            // Its threads still spin between layers and between calls, but no sample starts until they sleep.
            options.set(c"session.intra_op.spin_duration_us", c"3000")?;
            let session = options.session(c"Cpu", 0).map_err(refusal)?;
            let note = format!("threads: {threads}{layout}");
            variants.push(Box::new(SessionCall { session, clock: Clock::Wall, note }));
        }
    }
    Ok(variants)
}
