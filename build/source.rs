//! Sets up `hip/` for one list of entry points, in the same way for every compiler.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::arch::{Family, GpuArch};
use crate::table::{Entry, Loop, entries};

pub const SOURCE: &str = "hip/entries.hip";

/// What is compiled at once.
pub struct Unit {
    pub name: String,
    pub family: Family,
    pub entries: Vec<&'static Entry>,
}

impl Unit {
    pub fn of(arch: &GpuArch) -> Self {
        Self { name: arch.name.into(), family: arch.family, entries: entries(arch) }
    }

    pub fn folder(&self, out: &Path) -> PathBuf {
        out.join(&self.name)
    }

    pub fn write_entries(&self, out: &Path) -> std::io::Result<()> {
        let lines = self.entries.iter().map(|entry| {
            let &&Entry { name, main_loop, is_convolution: convolves, precision, threads, registers, tiles } =
                entry;
            let (tiled, input) = match convolves {
                true => ("Convolutions", format!("Convolving<In{precision:?}>")),
                false => ("Tiled", format!("In{precision:?}")),
            };
            let start = format!("{main_loop:?}<{input}, {threads}");
            let body = if tiles.is_empty() || main_loop == Loop::Skinny {
                start + ">"
            } else if main_loop == Loop::Persistent {
                format!("{start}, {}, {}>", tiles[0].rows, tiles[0].cols)
            } else {
                let tiles = tiles.iter().map(|tile| format!(", {start}, {}, {}>", tile.rows, tile.cols));
                format!("{tiled}<{input}{}>", tiles.collect::<String>())
            };
            let lds_bytes = entry.lds_bytes(self.family, threads, entry.largest_tile());
            let argument = match main_loop {
                Loop::Persistent | Loop::Cells => "Recurrence",
                Loop::TableUpload => "UploadChunk",
                Loop::ExpertTableBuilder => "ExpertTable",
                Loop::Biases => "BiasPairs",
                _ => return format!("LAUNCH_ENTRY({name}, {threads}, {registers}, {lds_bytes}, {body})\n"),
            };
            format!("ENTRY({name}, {argument}, {threads}, {registers}, {lds_bytes}, {body})\n")
        });
        fs::create_dir_all(self.folder(out))?;
        fs::write(self.folder(out).join("entries.inc"), lines.collect::<String>())
    }

    pub fn flags(&self, out: &Path) -> Vec<String> {
        vec![
            "-std=c++17".into(),
            format!("-I{}", self.folder(out).display()),
            format!("-I{}", out.display()),
            format!("-DWAVEFILL_UNIT={}", self.name),
            format!("-DWAVEFILL_{:?}", self.family).to_uppercase(),
            format!("-DWAVEFILL_IS_AMD={}", u8::from(self.family.is_amd())),
            format!("-DWAVEFILL_WAVE={}", self.family.wave_size()),
        ]
    }
}

/// Changes with anything that changes an architecture's code, and not with the directory that it is built in.
pub fn hash(arch: &GpuArch, compiler: &str) -> Result<u64> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    hasher.update(format!("{compiler} {:?} {}", entries(arch), crate::pointwise::source()).as_bytes());
    for file in walkdir::WalkDir::new("hip").sort_by_file_name() {
        let path = file?.into_path();
        if path.extension().is_some_and(|extension| extension == "h" || extension == "hip") {
            hasher.update(&fs::read(path)?);
        }
    }
    Ok(hasher.digest())
}
