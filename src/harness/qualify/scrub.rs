//! Keeps user names, host names and directories out of an archive.
//!
//! Only free text is rewritten. A name such as `hip` or `gpu` is also part of columns, kernels and devices, which
//! come from wavefill or the vendor, and so identify nobody.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::env;
use std::ffi::CStr;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::harness::store::Provenance;

/// The JSON keys under which text may come from the user, the machine's setup, a library or a plug-in.
const FREE_TEXT_KEYS: [&str; 9] =
    ["command", "driver", "error", "errors", "kernel_compiler", "libraries", "note", "plugins", "variables"];
/// A shorter name is replaced only as a whole word, since it could be part of any other.
const MIN_DISTINCTIVE_LEN: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Private {
    names: BTreeSet<String>,
    /// A directory may have spaces in its name, so it cannot always be recognised in a sentence.
    directories: BTreeSet<String>,
}

impl Private {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.directories.is_empty()
    }

    /// Adds this user, this machine and their directories.
    pub fn detect(&mut self, environment: &Provenance) {
        let home = dirs::home_dir();
        let variables = ["USER", "LOGNAME", "SUDO_USER", "HOSTNAME"].into_iter().flat_map(env::var);
        let of_home = home.as_deref().and_then(|home| Some(home.file_name()?.to_str()?.to_owned()));
        let names = variables.chain(account_name()).chain(sysinfo::System::host_name()).chain(of_home);
        let (device, os) = (&environment.device, &environment.machine.os);
        self.add_names(names, &format!("{} {} {} {os}", device.id, device.name, device.arch));
        let beside_program = env::current_exe().ok().and_then(|program| Some(program.parent()?.into()));
        for directory in
            [home, env::current_dir().ok(), Some(env::temp_dir()), beside_program].iter().flatten()
        {
            self.add_directory(directory);
        }
    }

    /// Leaves out numbers and the words of `public`, which the archive has whoever makes it.
    fn add_names(&mut self, names: impl IntoIterator<Item = String>, public: &str) {
        let public = format!("wavefill cpu gpu {public}").to_ascii_lowercase();
        for name in names.into_iter().map(|name| name.trim().to_ascii_lowercase()) {
            let without_domain = name.split('.').next().unwrap_or("");
            for name in [&name, without_domain] {
                let is_public = public.split(|c: char| !c.is_alphanumeric()).any(|word| word == name);
                if name.contains(char::is_alphabetic) && !is_public {
                    self.names.insert(name.into());
                }
            }
        }
    }

    pub fn add_directory(&mut self, directory: &Path) {
        let text = directory.to_string_lossy();
        if text.starts_with('/') && text.contains(ends_path) {
            self.directories.insert(text.trim_end_matches('/').into());
        }
    }

    /// Reduces each path to its last part, and replaces each name.
    pub fn text(&self, text: &str) -> String {
        let longest_first = |all: &BTreeSet<String>| {
            let mut all = Vec::from_iter(all.iter().filter(|text| !text.is_empty()).cloned());
            all.sort_by_key(|text| Reverse(text.len()));
            all
        };
        let known = longest_first(&self.directories);
        let text = known.iter().fold(text.to_owned(), |text, directory| text.replace(directory, "/DIR"));
        without_names(&without_directories(&text), &longest_first(&self.names))
    }

    pub fn json(&self, value: &mut Value) {
        self.visit(value, false);
    }

    fn visit(&self, value: &mut Value, is_free_text: bool) {
        match value {
            Value::String(text) if is_free_text => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.visit(item, is_free_text)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    // The name of a system's kernel may have a suffix that its builder chose.
                    if let ("machine", Some(kernel)) = (key.as_str(), field.get_mut("kernel")) {
                        self.visit(kernel, true);
                    }
                    self.visit(field, is_free_text || FREE_TEXT_KEYS.contains(&key.as_str()));
                }
            }
            _ => {}
        }
    }

    /// Rewrites the `note` column, if the table has one.
    pub fn csv(&self, table: &[u8]) -> Result<Vec<u8>, csv::Error> {
        let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(table);
        let (mut writer, mut notes) =
            (csv::WriterBuilder::new().flexible(true).from_writer(Vec::new()), None);
        for line in reader.records() {
            let line = line?;
            let cell =
                |(column, cell): (_, &str)| if Some(column) == notes { self.text(cell) } else { cell.into() };
            writer.write_record(line.iter().enumerate().map(cell))?;
            notes = notes.or(line.iter().position(|name| name == "note"));
        }
        Ok(writer.into_inner().expect("writing to memory cannot fail"))
    }
}

fn account_name() -> Option<String> {
    let (mut buffer, mut found) = (vec![0; 1 << 14], std::ptr::null_mut());
    // SAFETY: all zeros is a valid `passwd`. The call fills it with pointers into `buffer`, which outlives their use.
    unsafe {
        let mut account = std::mem::zeroed::<libc::passwd>();
        libc::getpwuid_r(libc::getuid(), &mut account, buffer.as_mut_ptr(), buffer.len(), &mut found);
        (!found.is_null()).then(|| CStr::from_ptr(account.pw_name).to_string_lossy().into())
    }
}

fn ends_path(c: char) -> bool {
    c.is_whitespace() || "\"'`(),;".contains(c)
}

/// A slash after a letter or digit, as in GB/s, does not start a path.
fn without_directories(text: &str) -> String {
    let shortened = |word: &str| {
        let starts_path = |&at: &usize| !word[..at].ends_with(char::is_alphanumeric);
        let Some(start) = word.match_indices('/').map(|(at, _)| at).find(starts_path) else {
            return word.to_owned();
        };
        let path = word[start..].trim_end_matches(|c| ends_path(c) || c == '/');
        let ending = word[start + path.len()..].trim_start_matches('/');
        match path.rsplit_once('/') {
            Some((_, last)) => [word[..start].trim_end_matches(['.', '~']), last, ending].concat(),
            None => word.into(),
        }
    };
    text.split_inclusive(ends_path).map(shortened).collect()
}

/// `names` are in lower case, and the first that fits at a place is taken.
fn without_names(text: &str, names: &[String]) -> String {
    let (lower, mut result, mut at) = (text.to_ascii_lowercase(), String::new(), 0);
    while let Some(next) = text[at..].chars().next() {
        let is_here = |name: &&String| {
            let is_word = || {
                !lower[..at].ends_with(char::is_alphanumeric)
                    && !lower[at + name.len()..].starts_with(char::is_alphanumeric)
            };
            lower[at..].starts_with(*name) && (name.len() >= MIN_DISTINCTIVE_LEN || is_word())
        };
        let (shown, len) = match names.iter().find(is_here) {
            Some(name) => ("***", name.len()),
            None => (&text[at..at + next.len_utf8()], next.len_utf8()),
        };
        result += shown;
        at += len;
    }
    result
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn private(names: &str) -> Private {
        let mut private = Private::default();
        private.add_names(
            names.split(' ').map(String::from),
            "hip:0 AMD Instinct MI300X gfx942 Linux (Ubuntu 24.04)",
        );
        private.add_directory(Path::new("/home/Ada Lovelace"));
        private
    }

    #[test]
    fn paths_and_names_leave_free_text() {
        let private = private("lovelace node7.example.org ada");
        for (text, expected) in [
            ("/opt/x/lib.so: not found (in /srv/team/, or ~/é/b)", "lib.so: not found (in team, or b)"),
            ("mine=/home/Ada Lovelace/secret/libLovelace.so", "mine=lib***.so"),
            ("ada@node7.example.org, NODE7, ada_build, adaptive", "***@***, ***, ***_build, adaptive"),
            ("3 GB/s, a / b, 1/2", "3 GB/s, a / b, 1/2"),
        ] {
            assert_eq!(private.text(text), expected);
        }
    }

    #[test]
    fn a_short_or_common_name_spoils_no_data() {
        let private = private("root hip gpu ubuntu 7 ok loop kernel");
        let table = "impl,status,note,time_us\nrocblas-loop,ok,\"root, on hip:0 (gpu) 7\",7\n";
        let expected = table.replace("root", "***");
        assert_eq!(private.csv(table.as_bytes()).unwrap(), expected.as_bytes());
        let with = |name: &str| {
            json!({
                "machine": {"os": "Ubuntu", "kernel": format!("6.8-{name}")},
                "kernels": [{"kernel": "loop", "status": "ok", "note": name}],
                "libraries": {"root": format!("7.2 {name}")},
            })
        };
        let mut value = with("root");
        private.json(&mut value);
        assert_eq!(value, with("***"));
    }
}
