//! The command, as a user runs it.

mod fake_gpu;
mod from_c;
mod general;
mod host;
mod listings;
mod plugins;
mod real_gpu;
mod sandbox;
mod tuning;
