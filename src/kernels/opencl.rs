//! Assembles the source that an OpenCL driver builds for each kernel.

use std::fmt::Write;

use super::{Entry, Loop};
use crate::arch::{Family, GpuArch};
use crate::sys::kernel::{ElementType, TYPE_F32};

macro_rules! files {
    ($($folder:literal: $($name:literal)+;)+) => {
        &[
            ("pointwise.inc", include_str!(concat!(env!("OUT_DIR"), "/pointwise.inc"))),
            $($(($name, include_str!(concat!("../../", $folder, "/", $name))),)+)+
        ]
    };
}

const FILES: &[(&str, &str)] = files!(
    "hip": "launch.h" "recurrence.h" "transforms.h";
    "opencl": "contraction.h" "numbers.cl" "launch.cl" "entry.cl" "vectors.cl" "operands.cl" "schedule.cl" "split_k.cl";
    "opencl": "output.cl" "pointwise.cl" "image_output.cl" "matrices.cl" "images.cl" "tensors.cl" "ragged.h" "ragged.cl";
    "opencl": "staged.cl" "core.cl" "skinny.cl" "experts.cl" "channelwise.cl" "map.cl" "winograd.cl" "cells.cl";
);

/// Changes with anything that changes an architecture's code.
pub fn hash(arch: &GpuArch) -> u64 {
    xxhash_rust::xxh3::xxh3_64(format!("{FILES:?} {:?}", super::entries(arch)).as_bytes())
}

/// Where a product's loop finds its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "torch"), expect(dead_code, reason = "only PyTorch launches one problem"))]
pub enum View {
    Matrices,
    /// Matrices too, for one problem whose descriptor is the kernel's argument.
    SingleProblem,
    /// The same, where offsets on the device divide the problem among experts.
    Experts,
    Images,
    /// Strided tensors, also for one problem.
    Tensors,
}

/// One of the programs that an entry point is built as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    name: &'static str,
    dtype: ElementType,
    view: View,
    segments: usize,
}

impl Variant {
    pub fn new(entry: &Entry, dtype: ElementType, view: View, segments: usize) -> Self {
        // The expert table builder serves every type, and is built once.
        let dtype = if entry.main_loop == Loop::Experts { TYPE_F32 } else { dtype };
        Self { name: entry.name, dtype, view, segments }
    }

    /// Whether one thread does all of a block's work.
    pub fn is_serial(entry: &Entry, family: Family) -> bool {
        family == Family::OpenClCpu && entry.main_loop != Loop::Skinny
    }

    /// The program's source, before includes are expanded. `vector` is how many floats a vector register holds.
    pub fn source(&self, entry: &Entry, family: Family, vector: u32) -> String {
        let (mut source, largest) = (String::new(), entry.largest_tile());
        let smallest = entry.tiles.first().unwrap_or(&largest);
        let each_segment = |text: fn(usize) -> String| (0..self.segments).map(text).collect::<String>();
        let parameters = each_segment(|slot| format!("__global char* segment{slot}, "));
        let keep = each_segment(|slot| format!("segments[{slot}] = segment{slot}; "));
        _ = writeln!(source, "#define NAME {}", entry.name);
        _ = writeln!(source, "#define SEGMENT_PARAMETERS {parameters}\n#define KEEP_SEGMENTS {keep}");
        for (name, value) in [
            ("SEGMENTS", self.segments as u32),
            ("ELEMENT_BYTES", entry.precision.element_bytes()),
            ("DTYPE", self.dtype),
            ("IS_SERIAL", Self::is_serial(entry, family).into()),
            ("IS_SINGLE_PROBLEM", (!matches!(self.view, View::Matrices | View::Images)).into()),
            ("IS_RAGGED", (self.view == View::Experts).into()),
            ("VECTOR", (vector * 4 / entry.precision.sum_bytes()).next_power_of_two().clamp(2, 16)),
            ("THREADS", entry.threads),
            ("K_TILE", entry.k_tile(family)),
            ("ROWS", largest.rows),
            ("COLS", largest.cols),
            ("MIN_ROWS", smallest.rows),
            ("MIN_COLS", smallest.cols),
        ] {
            _ = writeln!(source, "#define {name} {value}");
        }
        let view = match self.view {
            View::Matrices | View::SingleProblem | View::Experts => "matrices",
            View::Images => "images",
            View::Tensors => "tensors",
        };
        let main_loop = format!("{:?}", entry.main_loop).to_lowercase();
        for file in [(!entry.tiles.is_empty()).then_some(view), Some(&main_loop)].into_iter().flatten() {
            _ = writeln!(source, "#include \"{file}.cl\"");
        }
        source
    }
}

/// Expands each `#include` in place, once, since a driver has no folder to look in. `files` adds to our own.
pub fn with_includes(source: &str, files: &[(&str, &str)]) -> String {
    fn expand<'a>(source: &str, unread: &mut Vec<(&'a str, &'a str)>, expanded: &mut String) {
        for line in source.lines().filter(|&line| line != "#pragma once") {
            let Some(path) = line.strip_prefix("#include \"").and_then(|rest| rest.split('"').next()) else {
                expanded.extend([line, "\n"]);
                continue;
            };
            if let Some(at) = unread.iter().position(|(name, _)| path.rsplit('/').next() == Some(name)) {
                expand(unread.remove(at).1, unread, expanded);
            }
        }
    }
    let mut expanded = String::new();
    expand(source, &mut [files, FILES].concat(), &mut expanded);
    expanded
}
