//! One device's entry in the tuning cache.

use serde::{Deserialize, Serialize};

use crate::arch::Arch;
use crate::backend::DeviceInfo;
use crate::net::SeededRnn;
use crate::plan::{
    Calibration, Choice, Floors, GroupKey, LaunchKey, Planner, RecurrentChoice, RecurrentKey, TunedChoice,
    WinogradShape,
};
use crate::problem::{Dtype, Winograd};

/// The device and kernels that an entry is valid for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TunedDevice {
    pub name: String,
    /// On the CPU, the instruction set.
    pub arch: String,
    /// On the CPU, the threads.
    #[serde(rename = "units")]
    pub cus: u32,
    /// A hash of the kernels' source and compiler.
    pub kernels: String,
}

/// The default is that of a device on which nothing was measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceEntry {
    #[serde(flatten)]
    pub device: TunedDevice,
    #[serde(default, skip_serializing_if = "is_default")]
    pub floors: Floors,
    /// The names of the kernels that failed their check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_kernels: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub calibration: Calibration,
    #[serde(default)]
    pub groups: Vec<TunedGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub convolutions: Vec<TunedGroup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rnns: Vec<TunedRnn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub algorithms: Vec<TunedAlgorithm>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TunedGroup {
    #[serde(flatten)]
    pub group: GroupKey,
    #[serde(flatten)]
    pub choice: Choice,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TunedRnn {
    pub rnn: SeededRnn,
    pub dtype: Dtype,
    #[serde(flatten)]
    pub choice: RecurrentChoice,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TunedAlgorithm {
    #[serde(flatten)]
    pub convolution: WinogradShape,
    /// None for the direct convolution.
    pub winograd: Option<Winograd>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl TunedDevice {
    /// None on the emulator, and for a GPU that this build has no kernels for.
    pub fn of(info: &DeviceInfo) -> Option<Self> {
        let kernels = format!("{:016x}", info.kernels_hash?);
        Some(Self { name: info.name.clone(), arch: info.arch_name.clone(), cus: info.cus, kernels })
    }

    pub fn is_same_card(&self, other: &Self) -> bool {
        (&self.name, &self.arch, self.cus) == (&other.name, &other.arch, other.cus)
    }

    /// A kernel that fails is not to be trusted on another number of threads or CUs either.
    pub fn shares_failures_with(&self, other: &Self) -> bool {
        (&self.name, &self.arch, &self.kernels) == (&other.name, &other.arch, &other.kernels)
    }
}

impl TunedGroup {
    /// `kind` is a variant of `LaunchKey`. None if the sizes are invalid.
    pub fn winner(&self, kind: fn(GroupKey) -> LaunchKey) -> Option<(LaunchKey, TunedChoice)> {
        // A file may spell out layouts that are those of plain products.
        Some((kind(GroupKey::of(&self.group.group()?)), TunedChoice::Launch(self.choice.clone())))
    }
}

impl TunedAlgorithm {
    pub fn winner(&self) -> (LaunchKey, TunedChoice) {
        (LaunchKey::Algorithm(self.convolution), TunedChoice::Algorithm(self.winograd))
    }
}

impl TunedRnn {
    /// None if the sizes are invalid.
    pub fn winner(&self) -> Option<(LaunchKey, TunedChoice)> {
        let (SeededRnn { rnn, steps, batch, .. }, dtype) =
            (self.rnn.clone().checked(self.dtype).ok()?, self.dtype);
        let (cell, hidden, directions) = (rnn.cell, rnn.hidden, rnn.directions());
        let key = RecurrentKey { cell, hidden, directions, steps, batch, dtype };
        Some((LaunchKey::Recurrence(key), TunedChoice::Recurrence(self.choice.clone())))
    }
}

impl DeviceEntry {
    /// Takes the card's entry out of a file's. Also returns whether it was stale, which means that it was made with other
    /// kernels. Only its floors then remain, since they belong to the card.
    pub fn take(entries: &mut Vec<Self>, device: &TunedDevice) -> (Self, bool) {
        let alike = entries.iter().filter(|entry| entry.device.shares_failures_with(device));
        let mut failed_kernels = Vec::from_iter(alike.flat_map(|entry| entry.failed_kernels.clone()));
        failed_kernels.sort();
        failed_kernels.dedup();
        let of_card = entries.extract_if(.., |entry| entry.device.is_same_card(device));
        let found = of_card.max_by_key(|entry| entry.device == *device);
        let is_stale = found.as_ref().is_some_and(|entry| entry.device != *device);
        let found = found.unwrap_or_default();
        let kept = if is_stale { Self { floors: found.floors, ..Self::default() } } else { found };
        (Self { device: device.clone(), failed_kernels, ..kept }, is_stale)
    }

    pub fn is_calibrated(&self) -> bool {
        !is_default(&self.calibration)
    }

    pub fn winner_count(&self) -> usize {
        self.groups.len() + self.convolutions.len() + self.rnns.len() + self.algorithms.len()
    }

    /// Those with valid sizes. Of two for one launch, the later counts.
    pub fn winners(&self) -> impl Iterator<Item = (LaunchKey, TunedChoice)> {
        let groups = self.groups.iter().map(|tuned| tuned.winner(LaunchKey::Gemms));
        let convolutions = self.convolutions.iter().map(|tuned| tuned.winner(LaunchKey::Convolutions));
        let launches = groups.chain(convolutions).chain(self.rnns.iter().map(TunedRnn::winner)).flatten();
        launches.chain(self.algorithms.iter().map(TunedAlgorithm::winner))
    }

    pub fn planner(&self, arch: Arch) -> Planner {
        Planner::tuned(arch, self.calibration.clone(), self.failed_kernels.clone(), self.winners().collect())
    }

    /// What the planner takes from it, for people.
    pub fn summary(&self) -> String {
        let parts = [
            self.is_calibrated().then(|| "a calibration".into()),
            match self.winner_count() {
                0 => None,
                1 => Some("1 tuned launch".into()),
                count => Some(format!("{count} tuned launches")),
            },
            (!self.failed_kernels.is_empty())
                .then(|| format!("failed kernels ({})", self.failed_kernels.join(", "))),
        ];
        match Vec::from_iter(parts.into_iter().flatten()).split_last() {
            None => "no calibration or tuned launch".into(),
            Some((only, [])) => only.clone(),
            Some((last, others)) => format!("{} and {last}", others.join(", ")),
        }
    }
}
