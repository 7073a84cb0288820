//! Checks and changes the tuning cache, which `crate::tuning` reads.

use std::fs::{self, File};
use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::files::replace;
use crate::backend::DeviceInfo;
use crate::harness::workload::{Group, Warn};
use crate::net::SeededRnn;
use crate::plan::{GroupKey, LaunchKey, Planner, RecurrentKey, TunedChoice};
use crate::problem::Rnn;
use crate::tuning::{
    Contents, DeviceEntry, FORMAT_VERSION, ReadError, TunedAlgorithm, TunedDevice, TunedGroup, TunedRnn,
    TuningCache,
};

/// What `run.json` records of the entry that a run planned with. It has no path, since records are meant to be shared.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TuningRecord {
    /// A hash of the fitted constants.
    pub calibration: Option<String>,
    /// Their number, and a hash of them.
    pub winners: Option<String>,
    pub failed_kernels: Vec<String>,
}

impl TuningRecord {
    pub fn of(entry: &DeviceEntry) -> Self {
        fn hash(value: impl Serialize) -> String {
            format!("{:08x}", xxh3_64(&serde_json::to_vec(&value).expect("all its keys are strings")) as u32)
        }
        let (count, winners) =
            (entry.winner_count(), (&entry.groups, &entry.convolutions, &entry.rnns, &entry.algorithms));
        Self {
            calibration: entry.is_calibrated().then(|| hash(&entry.calibration)),
            winners: (count > 0).then(|| format!("{count} ({})", hash(winners))),
            failed_kernels: entry.failed_kernels.clone(),
        }
    }
}

impl DeviceEntry {
    pub fn affects_plans(&self) -> bool {
        self.is_calibrated() || self.winner_count() > 0 || !self.failed_kernels.is_empty()
    }

    /// With the calibrated planner's own choices, as `tune` needs for its comparison.
    pub fn without_winners(self) -> Self {
        Self {
            groups: Vec::new(),
            convolutions: Vec::new(),
            rnns: Vec::new(),
            algorithms: Vec::new(),
            ..self
        }
    }

    /// With the default constants too. The floors and the failed kernels remain.
    pub fn untuned(self) -> Self {
        Self { calibration: Default::default(), ..self.without_winners() }
    }

    /// Replaces any earlier winners for the group's launches.
    pub fn add(&mut self, group: &Group, chosen: TunedChoice) {
        match chosen {
            TunedChoice::Launch(_) => self.insert(LaunchKey::Gemms(GroupKey::of(&group.products)), chosen),
            TunedChoice::Recurrence(choice) => {
                let rnn = group.rnn().expect("only an RNN has this choice").clone();
                self.insert_rnn(TunedRnn { rnn, dtype: group.dtype(), choice });
            }
            TunedChoice::Algorithm(_) => unreachable!("only a network's layer has this choice"),
            TunedChoice::Network(winners) => {
                winners.into_iter().for_each(|(key, choice)| self.insert(key, choice))
            }
        }
    }

    fn insert(&mut self, key: LaunchKey, chosen: TunedChoice) {
        self.remove(&key);
        match (key, chosen) {
            (LaunchKey::Gemms(group), TunedChoice::Launch(choice)) => {
                self.groups.push(TunedGroup { group, choice })
            }
            (LaunchKey::Convolutions(group), TunedChoice::Launch(choice)) => {
                self.convolutions.push(TunedGroup { group, choice })
            }
            (LaunchKey::Recurrence(key), TunedChoice::Recurrence(choice)) => {
                // A model's layer is stored as an RNN of one layer, whose input size does not matter.
                let RecurrentKey { cell, hidden, directions, steps, batch, dtype } = key;
                let rnn = Rnn::new(cell, hidden, hidden).bidirectional(directions == 2);
                let rnn = SeededRnn { rnn, has_bias: true, steps, batch, lengths: Vec::new() };
                self.insert_rnn(TunedRnn { rnn, dtype, choice });
            }
            (LaunchKey::Algorithm(convolution), TunedChoice::Algorithm(winograd)) => {
                self.algorithms.push(TunedAlgorithm { convolution, winograd })
            }
            _ => unreachable!("a launch's candidates are of its own kind"),
        }
    }

    fn insert_rnn(&mut self, tuned: TunedRnn) {
        tuned.winner().inspect(|(key, _)| self.remove(key));
        self.rnns.push(tuned);
    }

    pub fn remove(&mut self, key: &LaunchKey) {
        self.retain(|other, _| other != key);
    }

    /// Keeps the winners that have valid sizes and that `keeps` accepts. Returns whether it removed any.
    fn retain(&mut self, keeps: impl Fn(&LaunchKey, &TunedChoice) -> bool) -> bool {
        let count = self.winner_count();
        let keeps = |winner: Option<(LaunchKey, TunedChoice)>| {
            winner.is_some_and(|(key, choice)| keeps(&key, &choice))
        };
        self.groups.retain(|tuned| keeps(tuned.winner(LaunchKey::Gemms)));
        self.convolutions.retain(|tuned| keeps(tuned.winner(LaunchKey::Convolutions)));
        self.rnns.retain(|tuned| keeps(tuned.winner()));
        self.algorithms.retain(|tuned| keeps(Some(tuned.winner())));
        self.winner_count() < count
    }

    /// Removes the winners that no kernel can run, and returns whether there were any. A winner whose kernel failed its
    /// check stays, since the kernel may pass the next.
    fn remove_invalid(&mut self, info: &DeviceInfo) -> bool {
        let Ok(planner) = info.arch.as_ref().map(Planner::new) else { return false };
        self.retain(|key, choice| planner.can_restore(key, choice))
    }
}

impl TuningCache {
    fn can_move_aside(&self, error: &ReadError) -> bool {
        let is_empty = || fs::metadata(&self.path).is_ok_and(|metadata| metadata.len() == 0);
        matches!(error, ReadError::Damaged(_)) && (!self.is_named || is_empty())
    }

    /// Returns what the library would use of the device's entry, and warns of what it would ignore.
    pub fn load(&self, info: &DeviceInfo, warn: Warn) -> DeviceEntry {
        const ADVICE: &str = "; `wavefill qualify` and `wavefill tune` rebuild it";
        let (mut entry, error) = match TunedDevice::of(info) {
            Some(device) => self.entry(&device),
            None => (DeviceEntry::default(), self.read().err()),
        };
        if let Some(error) = error {
            let can_rebuild = matches!(error, ReadError::Stale) || self.can_move_aside(&error);
            warn(self.status(&entry, Some(&error)) + if can_rebuild { ADVICE } else { "" });
        } else if entry.remove_invalid(info) {
            warn(format!(
                "{self} is damaged (it names a launch that the kernels do not have), and that launch is ignored; \
                 `wavefill tune` removes it"
            ));
        }
        entry
    }

    /// Changes the device's entry under a lock. Other devices' entries stay, and a damaged file is kept beside the new
    /// one.
    pub fn update(
        &self,
        info: &DeviceInfo,
        warn: Warn,
        change: impl FnOnce(&mut DeviceEntry),
    ) -> Result<(), String> {
        let device =
            TunedDevice::of(info).ok_or_else(|| format!("{} has no kernels that can be timed", info.id))?;
        let advice = "choose another with --tuning or WAVEFILL_TUNING";
        let cannot = |error: io::Error| format!("cannot write {self}: {error}; {advice}");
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
                warn(format!("{self} {damaged}; it is now {}", aside.path().display()));
                Vec::new()
            }
            Err(other) => return Err(format!("{self} {other}, and is left alone; {advice}")),
        };
        let (mut entry, _) = DeviceEntry::take(&mut devices, &device);
        entry.remove_invalid(info);
        change(&mut entry);
        for alike in devices.iter_mut().filter(|other| other.device.shares_failures_with(&device)) {
            alike.failed_kernels.clone_from(&entry.failed_kernels);
        }
        devices.push(DeviceEntry { device, ..entry });
        let contents = Contents { format_version: FORMAT_VERSION, devices };
        let text = serde_json::to_vec(&contents).expect("all its keys are strings");
        // A file that cannot be read back would lose every device's entry. JSON has no infinity or NaN.
        if text.len() as u64 > Self::MAX_BYTES {
            return Err(cannot(io::Error::other("it would be too large to read")));
        }
        serde_json::from_slice::<Contents>(&text)
            .map_err(|_| cannot(io::Error::other("a figure is not finite")))?;
        replace(&path, &text).map_err(cannot)
    }
}
