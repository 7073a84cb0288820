//! The launches that `tune` found fastest, kept from run to run. docs/internals/planner.md describes the format.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::replace;
use crate::harness::workload::{Group, NetworkSpec, Warn};
use crate::net::SeededRnn;
use crate::plan::{Choice, Planner, RecurrentChoice, TunedChoice};
use crate::problem::{Dtype, Gemm, Product};

const FORMAT_VERSION: u64 = 1;

pub struct TuningCache {
    pub path: PathBuf,
    /// Whether the user named the file. Such a file may not be a cache at all, so it is never moved aside.
    is_named: bool,
}

/// The device and kernels that a tuned launch is valid for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TunedDevice {
    pub name: String,
    pub arch: String,
    #[serde(rename = "units")]
    pub cus: u32,
    /// A hash of the kernels' source and compiler.
    pub kernels: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct TunedGroup {
    #[serde(flatten)]
    group: GroupKey,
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

/// The tuned launches of one device.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TunedLaunches {
    groups: Vec<TunedGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rnns: Vec<TunedRnn>,
}

/// Everything about a group that affects its best launch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct GroupKey {
    /// Each product's m, n, k and count.
    products: Vec<[u64; 4]>,
    dtype: Dtype,
    /// Each product's `trans_a`, `trans_b`, `lda`, `ldb` and `ldc`, whether it reads A and B, and whether it reads C.
    /// Empty if all the products are plain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layouts: Vec<[usize; 7]>,
}

impl GroupKey {
    fn of(group: &[Gemm]) -> Self {
        let layout = |gemm: &Gemm| {
            let Product { trans_a, trans_b, beta, .. } = *gemm.product();
            let [lda, ldb, ldc] = gemm.stored().into_array().map(|stored| stored.leading);
            let (reads_inputs, reads_c) = (gemm.effective_k() > 0, beta != 0.0);
            [trans_a.into(), trans_b.into(), lda, ldb, ldc, reads_inputs.into(), reads_c.into()]
        };
        let is_plain = group.iter().all(Gemm::is_plain);
        Self {
            products: group.iter().map(Gemm::sizes).collect(),
            dtype: group.first().map(Gemm::dtype).unwrap_or_default(),
            layouts: if is_plain { Vec::new() } else { group.iter().map(layout).collect() },
        }
    }

    fn group(&self) -> Option<Vec<Gemm>> {
        let gemm = |(index, sizes): (usize, &[u64; 4])| {
            let [m, n, k, count] = sizes.map(|size| size as usize);
            let mut product = Product::new(m, n, k).count(count);
            if let Some(&[trans_a, trans_b, lda, ldb, ldc, reads, _]) = self.layouts.get(index) {
                product = product.trans_a(trans_a != 0).trans_b(trans_b != 0).alpha(reads as f64);
                product = product.lda(lda).ldb(ldb).ldc(ldc);
            }
            Gemm::of(product, self.dtype).ok()
        };
        self.products.iter().enumerate().map(gemm).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format_version: u64,
    devices: Vec<DeviceEntry>,
}

#[derive(Serialize, Deserialize)]
struct DeviceEntry {
    #[serde(flatten)]
    device: TunedDevice,
    #[serde(flatten)]
    winners: TunedLaunches,
}

enum ReadError {
    Damaged(serde_json::Error),
    Newer(u64),
    Unreadable(io::Error),
}

impl TunedDevice {
    fn is_same_card(&self, other: &Self) -> bool {
        (&self.name, &self.arch, self.cus) == (&other.name, &other.arch, other.cus)
    }
}

impl TunedGroup {
    fn is_for(&self, group: &[Gemm]) -> bool {
        self.group.products.len() == group.len() && self.group == GroupKey::of(group)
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
        let plan = self.rnn.clone().checked(self.dtype).and_then(|mut seeded| {
            // Later layers plan like the second, and planning a thousand would take gigabytes.
            seeded.rnn.layers = seeded.rnn.layers.min(2);
            NetworkSpec::Rnn(seeded).plan(planner, self.dtype)
        });
        plan.is_ok_and(|plan| planner.with_recurrent_choice(&plan, &self.choice).is_some())
    }
}

impl TunedLaunches {
    pub fn of(&self, group: &Group) -> Option<TunedChoice> {
        if group.network.is_some() {
            let tuned = self.rnns.iter().find(|tuned| tuned.is_for(group))?;
            return Some(TunedChoice::Recurrence(tuned.choice.clone()));
        }
        let tuned = self.groups.iter().find(|tuned| tuned.is_for(&group.products))?;
        Some(TunedChoice::Launch(tuned.choice.clone()))
    }

    /// Replaces any earlier entry for the group.
    fn add(&mut self, group: &Group, chosen: TunedChoice) {
        match chosen {
            TunedChoice::Launch(choice) => {
                self.groups.retain(|old| !old.is_for(&group.products));
                self.groups.push(TunedGroup { group: GroupKey::of(&group.products), choice });
            }
            TunedChoice::Recurrence(choice) => {
                self.rnns.retain(|old| !old.is_for(group));
                let dtype = group.dtype();
                self.rnns.extend(group.rnn().map(|rnn| TunedRnn { rnn: rnn.clone(), dtype, choice }));
            }
        }
    }

    /// Removes the entries that the planner cannot restore, and returns whether there were any.
    fn remove_invalid(&mut self, planner: &Planner) -> bool {
        let groups = self.groups.extract_if(.., |tuned| !tuned.can_run(planner)).count();
        groups + self.rnns.extract_if(.., |tuned| !tuned.can_run(planner)).count() > 0
    }
}

impl TuningCache {
    /// Without a `path`, uses the file in the user's cache directory. Returns `None` if there is no such directory.
    pub fn at(path: Option<&Path>) -> Option<Self> {
        let file = path.map(Path::to_owned).or_else(|| Some(dirs::cache_dir()?.join("wavefill/tuning.json")));
        Some(Self { path: file?, is_named: path.is_some() })
    }

    fn read(&self) -> Result<Vec<DeviceEntry>, ReadError> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        if fs::metadata(&self.path).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(ReadError::Unreadable(io::Error::other("it is not a regular file")));
        }
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            read => read.map_err(ReadError::Unreadable)?,
        };
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        match serde_json::from_str(&text).map_err(ReadError::Damaged)? {
            Version { format_version: newer } if newer > FORMAT_VERSION => Err(ReadError::Newer(newer)),
            _ => Ok(serde_json::from_str::<Contents>(&text).map_err(ReadError::Damaged)?.devices),
        }
    }

    fn can_move_aside(&self, error: &ReadError) -> bool {
        let is_empty = || fs::metadata(&self.path).is_ok_and(|metadata| metadata.len() == 0);
        matches!(error, ReadError::Damaged(_)) && (!self.is_named || is_empty())
    }

    fn describe(&self, error: &ReadError) -> String {
        let what = match error {
            ReadError::Damaged(error) => format!("is damaged ({error})"),
            ReadError::Newer(version) => format!("has format {version}, which needs a newer wavefill"),
            ReadError::Unreadable(error) => format!("cannot be read ({error})"),
        };
        format!("the tuning cache {} {what}", self.path.display())
    }

    /// Returns the launches tuned for this device and these kernels. Without a device, it only checks the file.
    pub fn load(&self, device: Option<(&TunedDevice, &Planner)>, warn: Warn) -> TunedLaunches {
        let mut ignore = |what: String, can_retune: bool| {
            let advice = if can_retune { "; `wavefill tune` rebuilds it" } else { "" };
            warn(format!("{what}, and is ignored{advice}"));
            TunedLaunches::default()
        };
        let entries = match self.read() {
            Ok(entries) => entries,
            Err(error) => return ignore(self.describe(&error), self.can_move_aside(&error)),
        };
        let Some((device, planner)) = device else { return TunedLaunches::default() };
        let Some(mut entry) = entries.into_iter().find(|entry| entry.device.is_same_card(device)) else {
            return TunedLaunches::default();
        };
        let fault = if entry.device != *device {
            "is stale (it was made with other kernels)"
        } else if entry.winners.remove_invalid(planner) {
            "is damaged (it names a launch that the kernels do not have)"
        } else {
            return entry.winners;
        };
        ignore(format!("the tuning cache {} {fault}", self.path.display()), true)
    }

    /// Adds `winner`, if given, to the device's entries. Other devices' entries stay, and a damaged file is kept beside
    /// the new one.
    pub fn store(
        &self,
        (device, planner): (&TunedDevice, &Planner),
        winner: Option<(&Group, TunedChoice)>,
        warn: Warn,
    ) -> Result<(), String> {
        let (shown, advice) = (self.path.display(), "choose another with --tuning");
        let cannot = |error: io::Error| format!("cannot write the tuning cache {shown}: {error}; {advice}");
        // Resolve symbolic links, so that renaming replaces the file and not the link.
        let path =
            fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path)).map_err(cannot)?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).map_err(cannot)?;
        // Several GPUs may be tuned at once. A failure to lock is ignored, because some network file systems have no
        // locks.
        let _lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));

        let mut devices = match self.read() {
            Ok(entries) => entries,
            Err(damaged) if self.can_move_aside(&damaged) => {
                let name = format!("{}.damaged-", path.file_name().unwrap_or_default().display());
                let aside = tempfile::Builder::new().prefix(&name).disable_cleanup(true).tempfile_in(folder);
                let aside = aside.map_err(cannot)?;
                fs::rename(&path, aside.path()).map_err(cannot)?;
                warn(format!("{}; it is now {}", self.describe(&damaged), aside.path().display()));
                Vec::new()
            }
            Err(other) => return Err(format!("{}, and is left alone; {advice}", self.describe(&other))),
        };
        let same_card = devices.extract_if(.., |entry| entry.device.is_same_card(device));
        let current = same_card.filter(|entry| entry.device == *device).last();
        let mut winners = current.map(|entry| entry.winners).unwrap_or_default();
        winners.remove_invalid(planner);
        winner.into_iter().for_each(|(group, chosen)| winners.add(group, chosen));
        devices.push(DeviceEntry { device: device.clone(), winners });

        let text = serde_json::to_vec(&Contents { format_version: FORMAT_VERSION, devices });
        replace(&path, &text.expect("all its keys are strings")).map_err(cannot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::GpuArch;
    use crate::harness::workload::Suite;

    #[test]
    fn an_entry_with_no_layouts_is_for_plain_products_of_its_type() {
        let text = r#"{"products": [[64, 784, 192, 1]], "dtype": "f32", "kernel": "direct_32", "threads": 256, "tilings": [[16, 32, 1]]}"#;
        let (tuned, product): (TunedGroup, _) =
            (serde_json::from_str(text).unwrap(), Product::new(64, 784, 192));
        assert!(tuned.can_run(&Planner::new(&GpuArch::named("gfx942").unwrap())));
        let is_for = |product, dtype| tuned.is_for(&[Gemm::of(product, dtype).unwrap()]);
        assert!(is_for(product, Dtype::F32));
        assert!(!is_for(product, Dtype::F16) && !is_for(product.lda(200), Dtype::F32));
    }

    #[test]
    fn every_entry_of_a_version_0_1_0_cache_is_found_and_restored() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/v0.1.0");
        let cache = TuningCache::at(Some(&fixtures.join("tuning.json"))).unwrap();
        let planner = Planner::new(&GpuArch { cus: 8, ..GpuArch::named("gfx942").unwrap() });
        // The hash is that version's. With any other, the cache is stale.
        let kernels = "5b3afe85cafe5820".into();
        let device = TunedDevice { name: "Fake GPU".into(), arch: "gfx942".into(), cus: 8, kernels };
        let winners = cache.load(Some((&device, &planner)), &mut |warning| panic!("{warning}"));
        assert_eq!((winners.groups.len(), winners.rnns.len()), (2, 1));

        let chosen = |suite: &str| {
            let path = fixtures.join("run/run-suites").join(suite);
            let suite = Suite::open(path.as_ref(), None, &[], &mut drop).unwrap();
            Vec::from_iter(suite.groups.iter().filter_map(|group| Some((group.clone(), winners.of(group)?))))
        };
        let [(group, TunedChoice::Launch(choice))] = &chosen("small.csv")[..] else {
            panic!("`mixed` is tuned")
        };
        let plan = planner.restore(&group.products, choice).unwrap();
        assert_eq!((plan.entry.name, plan.threads), ("direct_32", 256));
        assert_eq!(plan.tilings(), [[16, 16, 4], [16, 16, 1]]);
        assert!(
            matches!(&chosen("model.csv")[..], [(group, TunedChoice::Launch(_))] if group.name == "8x24x16.NT")
        );
        assert!(matches!(chosen("rnn.csv")[..], [(_, TunedChoice::Recurrence(_))]));
    }

    #[test]
    fn an_rnn_of_many_layers_is_checked_without_planning_every_layer() {
        let text = r#"{"rnn": {"cell": "lstm", "input": 8, "hidden": 16384, "layers": 1024, "is_bidirectional": false,
            "is_batch_first": false, "has_bias": true, "steps": 1, "batch": 1, "lengths": []},
            "dtype": "f16", "way": "persistent", "kernel": "none", "exchange": "block", "units": 1, "rows": 1}"#;
        let tuned: TunedRnn = serde_json::from_str(text).unwrap();
        assert!(!tuned.can_run(&Planner::new(&GpuArch::named("gfx942").unwrap())));
    }
}
