//! A small `.tar.gz` of plain files. One that is read may come from anyone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use tempfile::TempDir;

use crate::harness::workload::text::printable;

/// Several times what every step of `qualify` leaves on the largest GPU.
const MAX_UNPACKED_MIB: u64 = 256;
const MAX_ENTRIES: usize = 4096;
const SUFFIXES: [&str; 3] = [".tar.gz", ".tgz", ".tar"];

/// Contents, by relative path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Puts the files in one folder. The headers name no owner and no time.
pub fn pack(folder: &str, files: &Files) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, contents) in files {
        let mut header = Header::new_ustar();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        builder.append_data(&mut header, Path::new(folder).join(path), &contents[..])?;
    }
    builder.into_inner()?.finish()
}

/// Some browsers decompress what they download, so a plain tar file is read too.
fn decompressed(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut magic = [0; 2];
    let is_gzip = File::open(path)?.read_exact(&mut magic).is_ok() && magic == [0x1f, 0x8b];
    let file = File::open(path)?;
    Ok(if is_gzip { Box::new(GzDecoder::new(file)) } else { Box::new(file) })
}

fn starts_as_tar(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    decompressed(path)?.take(512).read_to_end(&mut start)?;
    Ok(start.get(257..262) == Some(b"ustar"))
}

/// The file's name without an archive's suffix, if it has one.
pub fn stem(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))
}

/// Whether a file has an archive's name or contents.
pub fn is_archive(path: &Path) -> bool {
    path.is_file() && (stem(path).is_some() || starts_as_tar(path).unwrap_or(false))
}

/// Unpacks an archive into a new temporary directory.
pub fn unpack(path: &Path) -> Result<TempDir, String> {
    let files = read(path).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => format!("{} is cut short; copy it again", path.display()),
        ErrorKind::Unsupported => format!("{} is refused: {error}", path.display()),
        ErrorKind::PermissionDenied => format!("cannot read {}: {error}", path.display()),
        _ => format!("{} is damaged: {}", path.display(), printable(&error.to_string())),
    })?;
    let cannot = |error| format!("cannot unpack {} into a temporary directory: {error}", path.display());
    let directory = tempfile::tempdir().map_err(cannot)?;
    write_all(directory.path(), &files).map_err(cannot)?;
    Ok(directory)
}

pub fn write_all(directory: &Path, files: &Files) -> io::Result<()> {
    files.iter().try_for_each(|(name, contents)| {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        fs::write(path, contents)
    })
}

fn read(path: &Path) -> io::Result<Files> {
    let refuse = |why: String| Err(io::Error::new(ErrorKind::Unsupported, why));
    let too_large = || refuse(format!("it unpacks to more than {MAX_UNPACKED_MIB} MiB"));
    if !starts_as_tar(path)? {
        return refuse("it is not a tar archive".into());
    }
    let limit = MAX_UNPACKED_MIB << 20;
    let mut archive = tar::Archive::new(decompressed(path)?.take(limit));
    let mut files = Files::new();
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let shown = printable(&String::from_iter(name.to_string_lossy().chars().take(100)));
        if index >= MAX_ENTRIES {
            return refuse(format!("it has more than {MAX_ENTRIES} files"));
        }
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return refuse(format!("{shown} would be outside its folder"));
        }
        if entry.raw_file_position().saturating_add(entry.size()) >= limit {
            return too_large();
        }
        match entry.header().entry_type() {
            EntryType::Directory | EntryType::XGlobalHeader => continue,
            EntryType::Regular => {}
            _ => return refuse(format!("{shown} is a link or a special file")),
        }
        let mut contents = Vec::new();
        if entry.read_to_end(&mut contents)? as u64 != entry.size() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        files.insert(name, contents);
    }
    // The checksum of the compressed stream comes last, after the empty blocks that end every tar file.
    let mut rest = archive.into_inner();
    match io::copy(&mut rest, &mut io::sink())? {
        _ if rest.limit() == 0 => too_large(),
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(files),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(bytes: &[u8]) -> Result<TempDir, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        unpack(file.path())
    }

    /// A tar file with one header, which the builder would refuse to write.
    fn with_entry(name: &str, kind: EntryType, size: u64) -> Vec<u8> {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        [&header.as_bytes()[..], &[0; 1024]].concat()
    }

    #[test]
    fn an_archive_opens_whole_or_not_at_all() {
        let files = Files::from([("a/b.txt".into(), b"one".repeat(400)), ("c".into(), Vec::new())]);
        let bytes = pack("card", &files).unwrap();
        let directory = unpacked(&bytes).unwrap();
        assert_eq!(fs::read(directory.path().join("card/a/b.txt")).unwrap(), b"one".repeat(400));
        assert!((0..bytes.len()).all(|len| unpacked(&bytes[..len]).is_err()));
        assert!(unpacked(&bytes[..bytes.len() - 4]).unwrap_err().contains("is cut short"));
        let mut spoiled = bytes.clone();
        spoiled[bytes.len() - 6] ^= 1;
        assert!(unpacked(&spoiled).unwrap_err().contains("is damaged"));
    }

    #[test]
    fn only_small_plain_files_inside_the_folder_are_taken() {
        for (name, kind, size, why) in [
            ("a/../../b", EntryType::Regular, 0, "outside its folder"),
            ("/b", EntryType::Regular, 0, "outside its folder"),
            ("a", EntryType::Symlink, 0, "a link or a special file"),
            ("a", EntryType::Link, 0, "a link or a special file"),
            ("a", EntryType::Fifo, 0, "a link or a special file"),
            ("a", EntryType::Regular, 1 << 40, "more than 256 MiB"),
        ] {
            let error = unpacked(&with_entry(name, kind, size)).unwrap_err();
            assert!(error.contains(why), "{error}");
        }
        let many = with_entry("a", EntryType::Regular, 0)[..512].repeat(MAX_ENTRIES + 1);
        assert!(unpacked(&many).unwrap_err().contains("more than 4096 files"));
    }
}
