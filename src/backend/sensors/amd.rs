//! The amdgpu driver's files in sysfs.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use super::source::{Causes, Reading, Source, causes_in};

/// Masks of the chip-independent throttle status. The hot spot's bit is left out: some cards set it when idle.
const CAUSES: [(u64, &str); 3] = [(0xff, "power"), (0xff << 16, "current"), (0xffef << 32, "thermal")];
/// The cause behind each counter: PROCHOT, package power, and socket, regulator and memory temperature.
const COUNTED: [&str; 5] = ["thermal", "power", "thermal", "thermal", "thermal"];

type Counts = [Option<u32>; COUNTED.len()];

pub struct Sysfs {
    card: PathBuf,
    module: PathBuf,
    last_counts: Cell<Counts>,
}

/// The file `gpu_metrics`, in the layouts of discrete GPUs.
struct Metrics {
    bytes: Vec<u8>,
    revision: u8,
}

impl Metrics {
    fn read(card: &Path) -> Option<Self> {
        let mut bytes = fs::read(card.join("gpu_metrics")).ok()?;
        let &[low, high, 1, revision] = bytes.first_chunk()? else { return None };
        bytes.truncate(u16::from_ne_bytes([low, high]).into());
        Some(Self { bytes, revision })
    }

    /// The driver leaves all ones in a field that the chip does not have.
    fn field<const BYTES: usize>(&self, offset: usize) -> Option<[u8; BYTES]> {
        self.bytes.get(offset..)?.first_chunk().copied().filter(|&field| field != [0xff; BYTES])
    }

    fn counts(&self) -> Counts {
        let first = match self.revision {
            6 => 36,
            7 | 8 => 44,
            _ => return Counts::default(),
        };
        std::array::from_fn(|index| self.field(first + 4 * index).map(u32::from_ne_bytes))
    }

    /// Revisions 4 and 5 have a status too, but the driver always writes 0 there.
    fn status(&self) -> Option<Causes> {
        match self.revision {
            // Each chip has its own meanings for these bits.
            1 | 2 => Some(causes_in(u32::from_ne_bytes(self.field(68)?).into(), &[(u64::MAX, "hardware")])),
            3 => Some(causes_in(u64::from_ne_bytes(self.field(112)?), &CAUSES)),
            _ => None,
        }
    }
}

impl Sysfs {
    pub fn open(root: &Path, pci_id: &str) -> Self {
        let card = root.join("bus/pci/devices").join(pci_id.to_lowercase());
        let counts = Metrics::read(&card).map(|metrics| metrics.counts()).unwrap_or_default();
        Self { card, module: root.join("module/amdgpu"), last_counts: Cell::new(counts) }
    }

    fn clock_mhz(&self, name: &str) -> Option<u32> {
        let mut monitors = fs::read_dir(self.card.join("hwmon")).ok()?.flatten();
        let hertz: u64 = monitors.find_map(|monitor| line_of(&monitor.path().join(name))?.parse().ok())?;
        Some((hertz / 1_000_000) as u32)
    }

    fn throttling(&self) -> Option<Causes> {
        let metrics = Metrics::read(&self.card)?;
        let (counts, mut causes) = (metrics.counts(), metrics.status());
        for ((now, before), cause) in counts.into_iter().zip(self.last_counts.replace(counts)).zip(COUNTED) {
            if let Some((now, before)) = now.zip(before) {
                causes.get_or_insert_default().extend((now != before).then_some(cause));
            }
        }
        causes
    }
}

impl Source for Sysfs {
    /// The driver in the mainline Linux kernel has no version.
    fn driver(&self) -> Option<String> {
        line_of(&self.module.join("version"))
    }

    fn read(&self) -> Reading {
        Reading {
            clock_mhz: self.clock_mhz("freq1_input"),
            memory_mhz: self.clock_mhz("freq2_input"),
            throttling: self.throttling(),
        }
    }
}

fn line_of(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::*;

    const CARD: &str = "bus/pci/devices/0000:c1:00.0";

    fn write(root: &TempDir, name: &str, bytes: &[u8]) {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }

    /// Writes a `gpu_metrics` file that is all ones, except for the header and these words.
    fn write_metrics(root: &TempDir, [format, revision]: [u8; 2], offset: usize, words: &[u32]) {
        let mut bytes = [&120u16.to_ne_bytes()[..], &[format, revision], &[0xff; 116]].concat();
        bytes[offset..][..4 * words.len()].copy_from_slice(bytemuck::cast_slice(words));
        write(root, &format!("{CARD}/gpu_metrics"), &bytes);
    }

    fn open(root: &TempDir) -> Sysfs {
        Sysfs::open(root.path(), "0000:C1:00.0")
    }

    fn causes(card: &Sysfs) -> Option<String> {
        card.read().throttling.map(|causes| Vec::from_iter(causes).join(" "))
    }

    #[test]
    fn clocks_and_the_driver_are_read_where_there_are_files_for_them() {
        let root = tempdir().unwrap();
        assert_eq!((open(&root).read(), open(&root).driver()), (Reading::default(), None));
        write(&root, &format!("{CARD}/hwmon/hwmon7/freq1_input"), b"2100000000\n");
        write(&root, &format!("{CARD}/hwmon/hwmon7/freq2_input"), b"1300000000\n");
        write(&root, &format!("{CARD}/gpu_metrics"), &[120, 0, 1, 3, 0]);
        write(&root, "module/amdgpu/version", b"6.10.5\n");
        let expected = Reading { clock_mhz: Some(2100), memory_mhz: Some(1300), throttling: None };
        assert_eq!(open(&root).read(), expected);
        assert_eq!(open(&root).driver().unwrap(), "6.10.5");
    }

    #[test]
    fn a_status_names_its_causes_and_a_missing_one_is_unknown() {
        let root = tempdir().unwrap();
        for (version, offset, words, expected) in [
            ([1, 1], 68, &[0][..], Some("")),
            ([1, 2], 68, &[4], Some("hardware")),
            ([1, 3], 112, &[1 << 16 | 1, 0], Some("current power")),
            ([1, 3], 112, &[0, 1 << 2], Some("thermal")),
            ([1, 3], 112, &[0, 1 << 4], Some("")),
            ([1, 3], 68, &[0], None),
            ([1, 4], 40, &[0], None),
            ([1, 5], 104, &[0], None),
            ([1, 6], 4, &[], None),
            ([1, 9], 44, &[0; 5], None),
            ([2, 3], 112, &[1, 0], None),
        ] {
            write_metrics(&root, version, offset, words);
            assert_eq!(causes(&open(&root)).as_deref(), expected, "{version:?} {words:?}");
        }
    }

    #[test]
    fn counters_report_throttling_since_the_last_reading() {
        for (revision, offset) in [(6, 36), (7, 44), (8, 44)] {
            let root = tempdir().unwrap();
            write_metrics(&root, [1, revision], offset, &[3, 900, 0, 0, 7]);
            let card = open(&root);
            for (counts, expected) in [
                ([3, 900, 0, 0, 7], ""),
                ([3, 950, 0, 0, 7], "power"),
                ([3, 950, 0, 0, 8], "thermal"),
                ([3, 950, 0, 0, 8], ""),
            ] {
                write_metrics(&root, [1, revision], offset, &counts);
                assert_eq!(causes(&card).unwrap(), expected);
            }
        }
    }
}
