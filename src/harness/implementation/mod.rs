//! Whatever is verified and timed: our kernels, each baseline, and plug-ins.
//!
//! A baseline implements [`Implementation`] in a file or folder of its own, and has one line in [`registry`]. Given a
//! [`GemmTask`] or a [`NetworkTask`], it returns [`PreparedCall`]s for the harness to verify and time. `clblast.rs` is
//! a short example.

pub mod blas;
mod call;
mod clblast;
mod context;
pub mod cpu;
mod engines;
mod event_timer;
mod ffi;
mod grouped;
mod halving;
mod interface;
mod library;
mod magma;
mod network;
mod ours;
mod plugin;
mod progress;
pub mod registry;
mod task;

use call::{CallsByVariant, FirstUnsupported, Variants};
pub use call::{Clock, PreparedCall};
pub use context::Context;
pub use event_timer::{EventTimer, EventTiming};
pub use grouped::CK_GROUPED;
pub use halving::successive_halving;
use interface::list;
pub use interface::{Implementation, Implementations, Role, Support};
pub use library::{Install, Library, LoadedLibrary, RunsOn};
pub use network::MiopenSearch;
pub use ours::{BoundNetwork, WAVEFILL, modelled_facts, modelled_network_facts};
pub use plugin::{Interpreter, PluginFile, is_script};
pub use progress::{ON_PROGRESS, report_progress};
use task::{FlushCaches, Verify};
pub use task::{GemmTask, NetworkTask, Preferences, WholeGroup};
