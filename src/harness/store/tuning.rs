//! The launches that `tune` found fastest, kept from run to run. docs/internals/planner.md describes the format.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::directory::replace;
use crate::harness::workload::{Group, NetworkSpec};
use crate::net::SeededRnn;
use crate::plan::{Choice, Chosen, Planner, RecurrentChoice};
use crate::problem::{Dtype, Gemm, Product};

const FORMAT_VERSION: u64 = 1;

pub struct TuningCache {
    pub path: PathBuf,
    /// A file that the user named may be anything of theirs.
    is_named: bool,
}

/// What a tuned launch holds good for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TunedDevice {
    pub name: String,
    pub arch: String,
    pub units: u32,
    /// A hash of the kernels' source and compiler.
    pub kernels: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Tuned {
    #[serde(flatten)]
    group: Key,
    #[serde(flatten)]
    choice: Choice,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct TunedRnn {
    rnn: SeededRnn,
    dtype: Dtype,
    #[serde(flatten)]
    choice: RecurrentChoice,
}

/// All that was tuned for one device.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Winners {
    groups: Vec<Tuned>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rnns: Vec<TunedRnn>,
}

/// All of a group that bears on its best launch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Key {
    /// The m, n, k and count of each.
    products: Vec<[u64; 4]>,
    #[serde(default)]
    dtype: Dtype,
    /// For each, unless all are plain: whether A and B are transposed, the leading dimensions, and whether A and B,
    /// and C, are read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layouts: Vec<[usize; 7]>,
}

impl Key {
    fn of(group: &[Gemm]) -> Self {
        let layout = |gemm: &Gemm| {
            let (own, [lda, ldb, ldc]) =
                (gemm.product(), gemm.stored().into_array().map(|stored| stored.leading));
            [
                own.trans_a.into(),
                own.trans_b.into(),
                lda,
                ldb,
                ldc,
                (gemm.depth() > 0).into(),
                (own.beta != 0.0).into(),
            ]
        };
        Self {
            products: group.iter().map(Gemm::sizes).collect(),
            dtype: group.first().map(Gemm::dtype).unwrap_or_default(),
            layouts: if group.iter().all(Gemm::is_plain) {
                Vec::new()
            } else {
                group.iter().map(layout).collect()
            },
        }
    }

    fn group(&self) -> Option<Vec<Gemm>> {
        let gemm = |(index, sizes): (usize, &[u64; 4])| {
            let [m, n, k, count] = sizes.map(|size| size as usize);
            let mut product = Product::new(m, n, k).count(count);
            if let Some(&[trans_a, trans_b, lda, ldb, ldc, reads, _]) = self.layouts.get(index) {
                product = product
                    .trans_a(trans_a != 0)
                    .trans_b(trans_b != 0)
                    .lda(lda)
                    .ldb(ldb)
                    .ldc(ldc)
                    .alpha(reads as f64);
            }
            Gemm::of(product, self.dtype).ok()
        };
        self.products.iter().enumerate().map(gemm).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format_version: u64,
    devices: Vec<Shelf>,
}

#[derive(Serialize, Deserialize)]
struct Shelf {
    #[serde(flatten)]
    device: TunedDevice,
    #[serde(flatten)]
    winners: Winners,
}

enum Unusable {
    Damaged(serde_json::Error),
    Newer(u64),
    Unreadable(io::Error),
}

impl TunedDevice {
    fn is_same_card(&self, other: &Self) -> bool {
        (&self.name, &self.arch, self.units) == (&other.name, &other.arch, other.units)
    }
}

impl Tuned {
    fn is_for(&self, group: &[Gemm]) -> bool {
        self.group.products.len() == group.len() && self.group == Key::of(group)
    }

    fn can_run(&self, planner: &Planner) -> bool {
        self.group.group().is_some_and(|group| planner.restore(&group, &self.choice).is_some())
    }
}

impl TunedRnn {
    fn is_for(&self, group: &Group) -> bool {
        group.rnn() == Some(&self.rnn) && group.dtype() == self.dtype
    }

    fn can_run(&self, planner: &Planner) -> bool {
        let plan = self.rnn.clone().checked(self.dtype).and_then(|mut own| {
            // Further layers are like the second, and a thousand would take gigabytes to plan.
            own.rnn.layers = own.rnn.layers.min(2);
            NetworkSpec::Rnn(own).plan(planner, self.dtype)
        });
        plan.is_ok_and(|plan| planner.recurring_by(&plan, &self.choice).is_some())
    }
}

impl Winners {
    pub fn of(&self, group: &Group) -> Option<Chosen> {
        match group.network {
            None => self
                .groups
                .iter()
                .find(|own| own.is_for(&group.products))
                .map(|own| Chosen::Launch(own.choice.clone())),
            Some(_) => self
                .rnns
                .iter()
                .find(|own| own.is_for(group))
                .map(|own| Chosen::Recurrence(own.choice.clone())),
        }
    }

    /// In place of any earlier one for the group.
    fn add(&mut self, group: &Group, chosen: Chosen) {
        match chosen {
            Chosen::Launch(choice) => {
                self.groups.retain(|old| !old.is_for(&group.products));
                self.groups.push(Tuned { group: Key::of(&group.products), choice });
            }
            Chosen::Recurrence(choice) => {
                self.rnns.retain(|old| !old.is_for(group));
                self.rnns.extend(group.rnn().map(|own| TunedRnn {
                    rnn: own.clone(),
                    dtype: group.dtype(),
                    choice,
                }));
            }
        }
    }

    /// Says whether there were any.
    fn drop_those_that_cannot_run(&mut self, planner: &Planner) -> bool {
        let groups = self.groups.extract_if(.., |own| !own.can_run(planner)).count();
        groups + self.rnns.extract_if(.., |own| !own.can_run(planner)).count() > 0
    }
}

impl TuningCache {
    /// With no `path`, the one in the user's cache directory, if there is such a directory.
    pub fn at(path: Option<&Path>) -> Option<Self> {
        let usual = || Some(dirs::cache_dir()?.join("wavefill/tuning.json"));
        path.map(Path::to_owned).or_else(usual).map(|own| Self { path: own, is_named: path.is_some() })
    }

    fn read(&self) -> Result<Vec<Shelf>, Unusable> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        if fs::metadata(&self.path).is_ok_and(|found| !found.is_file()) {
            return Err(Unusable::Unreadable(io::Error::other("it is not a regular file")));
        }
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            read => read.map_err(Unusable::Unreadable)?,
        };
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        match serde_json::from_str(&text).map_err(Unusable::Damaged)? {
            Version { format_version: newer } if newer > FORMAT_VERSION => Err(Unusable::Newer(newer)),
            _ => Ok(serde_json::from_str::<Contents>(&text).map_err(Unusable::Damaged)?.devices),
        }
    }

    fn can_move_aside(&self, unusable: &Unusable) -> bool {
        let is_empty = || fs::metadata(&self.path).is_ok_and(|found| found.len() == 0);
        matches!(unusable, Unusable::Damaged(_)) && (!self.is_named || is_empty())
    }

    fn describe(&self, unusable: &Unusable) -> String {
        let what = match unusable {
            Unusable::Damaged(error) => format!("is damaged ({error})"),
            Unusable::Newer(version) => format!("has format {version}, which takes a newer wavefill"),
            Unusable::Unreadable(error) => format!("cannot be read ({error})"),
        };
        format!("the tuning cache {} {what}", self.path.display())
    }

    /// What was tuned for this device with these kernels. With no device, it only checks the file.
    pub fn load(&self, device: Option<(&TunedDevice, &Planner)>, warn: &mut dyn FnMut(String)) -> Winners {
        let mut ignore = |what: String, can_be_remade: bool| {
            let advice = if can_be_remade { "; `wavefill tune` makes it anew" } else { "" };
            warn(format!("{what}, and is ignored{advice}"));
            Winners::default()
        };
        let shelves = match self.read() {
            Ok(shelves) => shelves,
            Err(unusable) => return ignore(self.describe(&unusable), self.can_move_aside(&unusable)),
        };
        let Some((device, planner)) = device else { return Winners::default() };
        let Some(mut shelf) = shelves.into_iter().find(|shelf| shelf.device.is_same_card(device)) else {
            return Winners::default();
        };
        let fault = if shelf.device != *device {
            "is stale (it was made with other kernels)"
        } else if shelf.winners.drop_those_that_cannot_run(planner) {
            "is damaged (it names a launch that the kernels do not have)"
        } else {
            return shelf.winners;
        };
        ignore(format!("the tuning cache {} {fault}", self.path.display()), true)
    }

    /// Adds a winner, if any, to what `load` would give. Other devices' entries stay, and a damaged file is kept
    /// beside the new one.
    pub fn store(
        &self,
        (device, planner): (&TunedDevice, &Planner),
        winner: Option<(&Group, Chosen)>,
        warn: &mut dyn FnMut(String),
    ) -> Result<(), String> {
        let cannot = |error: io::Error| {
            format!(
                "cannot write the tuning cache {}: {error}; choose another with --tuning",
                self.path.display()
            )
        };
        // Through a link, so that renaming replaces the file and not the link.
        let path =
            fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path)).map_err(cannot)?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).map_err(cannot)?;
        // Each GPU of a machine may be tuned at once. Some network file systems have no locks.
        let _lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));

        let mut devices = match self.read() {
            Ok(shelves) => shelves,
            Err(damaged) if self.can_move_aside(&damaged) => {
                let name = format!("{}.damaged-", path.file_name().unwrap_or_default().display());
                let aside = tempfile::Builder::new().prefix(&name).disable_cleanup(true).tempfile_in(folder);
                let aside = aside.map_err(cannot)?;
                fs::rename(&path, aside.path()).map_err(cannot)?;
                warn(format!("{}; it is now {}", self.describe(&damaged), aside.path().display()));
                Vec::new()
            }
            Err(other) => {
                return Err(format!(
                    "{}, and is left alone; choose another with --tuning",
                    self.describe(&other)
                ));
            }
        };
        let own = devices.extract_if(.., |shelf| shelf.device.is_same_card(device));
        let mut winners =
            own.filter(|shelf| shelf.device == *device).last().map(|shelf| shelf.winners).unwrap_or_default();
        winners.drop_those_that_cannot_run(planner);
        winner.into_iter().for_each(|(group, chosen)| winners.add(group, chosen));
        devices.push(Shelf { device: device.clone(), winners });

        let text = serde_json::to_vec(&Contents { format_version: FORMAT_VERSION, devices });
        replace(&path, &text.expect("it has only strings for keys")).map_err(cannot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::GpuArch;

    #[test]
    fn an_entry_with_no_type_or_layouts_is_for_plain_f32() {
        let text = r#"{"products": [[64, 784, 192, 1]], "kernel": "direct_32", "threads": 256, "tilings": [[16, 32, 1]]}"#;
        let (tuned, product): (Tuned, _) = (serde_json::from_str(text).unwrap(), Product::new(64, 784, 192));
        assert!(tuned.can_run(&Planner::new(&GpuArch::named("gfx942").unwrap())));
        let is_for = |product, dtype| tuned.is_for(&[Gemm::of(product, dtype).unwrap()]);
        assert!(
            is_for(product, Dtype::F32)
                && !is_for(product, Dtype::F16)
                && !is_for(product.lda(200), Dtype::F32)
        );
    }

    #[test]
    fn a_deep_rnn_is_checked_without_planning_every_layer() {
        let text = r#"{"rnn": {"cell": "lstm", "input": 8, "hidden": 16384, "layers": 1024, "is_bidirectional": false,
            "is_batch_first": false, "has_bias": true, "steps": 1, "batch": 1, "lengths": []},
            "dtype": "f16", "way": "persistent", "kernel": "none", "exchange": "block", "units": 1, "rows": 1}"#;
        let tuned: TunedRnn = serde_json::from_str(text).unwrap();
        assert!(!tuned.can_run(&Planner::new(&GpuArch::named("gfx942").unwrap())));
    }
}
