//! Compiles `hip/` for the chosen GPUs and for the emulator, and tells the crate what was built.

#[path = "src/arch/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the crate uses the rest")]
mod arch;
#[cfg(feature = "bindgen")]
#[path = "build/bindings/mod.rs"]
mod bindings;
#[path = "build/compiler.rs"]
mod compiler;
#[path = "build/emulator.rs"]
mod emulator;
#[path = "build/parallel.rs"]
mod parallel;
#[path = "build/pointwise.rs"]
mod pointwise;
#[path = "src/problem/pointwise/table.rs"]
mod pointwise_table;
#[path = "build/source.rs"]
mod source;
#[path = "src/kernels/table.rs"]
#[allow(dead_code, reason = "the crate uses the rest")]
mod table;
#[path = "build/targets.rs"]
mod targets;
#[path = "build/usage.rs"]
mod usage;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs, thread};

use arch::Vendor;
use arch::installation::root_variables;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() {
    if let Err(error) = build() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn build() -> Result<()> {
    println!("cargo::rerun-if-changed=hip");
    let others = ["WAVEFILL_ARCHS", "WAVEFILL_LINT", arch::presence::AMD_OVERRIDE];
    for variable in Vendor::ALL.into_iter().flat_map(root_variables).copied().chain(others) {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    #[cfg(feature = "bindgen")]
    bindings::generate()?;

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    fs::write(out.join(pointwise::FILE), pointwise::source())?;
    // A lint links nothing, and so need not wait for the kernels.
    let is_lint = env::var_os("WAVEFILL_LINT").is_some();
    let units = if cfg!(feature = "emulator") { emulator::units() } else { vec![] };
    let (gpus, emulated) = thread::scope(|scope| {
        let gpus = scope.spawn(|| targets::build(&out));
        let emulated = parallel::map(if is_lint { &[] } else { &units }, |unit| emulator::build(unit, &out));
        (gpus.join().expect("building the GPU targets panicked"), emulated)
    });
    emulated.into_iter().collect::<Result<()>>()?;
    fs::write(out.join("emulated.rs"), emulator::to_rust(&units))?;
    Ok(fs::write(out.join("kernels.rs"), gpus?.to_rust())?)
}
