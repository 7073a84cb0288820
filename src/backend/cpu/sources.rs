//! The hash of the CPU's kernels. What the tuning cache says of them goes stale when it changes.

use xxhash_rust::xxh3::Xxh3;

macro_rules! sources {
    ($($folder:literal: $($name:literal)+;)+) => {
        &[$($((concat!($folder, $name), include_str!(concat!($folder, $name))),)+)+]
    };
}

const SOURCES: &[(&str, &str)] = sources!(
    "": "math.rs" "pointwise.rs" "../../problem/pointwise/table.rs" "setup.rs" "window.rs";
    "gemm/": "block.rs" "blocking.rs" "dot.rs" "epilogue.rs" "microkernel.rs" "mod.rs" "packing.rs" "prefetch.rs";
    "gemm/": "scratch.rs" "split.rs" "tile.rs";
    "layers/": "cells.rs" "channelwise.rs" "map.rs" "mod.rs" "rows.rs" "strided.rs";
    "panels/": "direct.rs" "im2col.rs" "microkernel.rs" "mod.rs" "outliers.rs" "persistent.rs";
    "panels/": "product.rs" "transforms.rs" "winograd.rs";
    "simd/": "atom.rs" "mod.rs" "neon.rs" "portable.rs" "x86.rs";
);

pub fn hash() -> u64 {
    let mut hasher = Xxh3::new();
    SOURCES.iter().for_each(|(_, text)| hasher.update(text.as_bytes()));
    hasher.digest()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_kernels_is_hashed() {
        for folder in ["gemm", "layers", "panels", "simd"] {
            for file in
                std::fs::read_dir(format!("{}/src/backend/cpu/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap()
            {
                let path = format!("{folder}/{}", file.unwrap().file_name().display());
                assert!(SOURCES.iter().any(|(name, _)| *name == path), "{path}");
            }
        }
    }
}
