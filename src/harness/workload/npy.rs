//! NumPy's `.npy` files. The crates for them trust a header's sizes, and bring a parser generator to read its three fields.

use std::fs;
use std::io::Read;
use std::path::Path;

use half::f16;

use super::text::read_file;
use crate::problem::{Dtype, Layout, Tensor};

/// Large enough for the largest tensor in f64.
const MAX_NPY_BYTES: u64 = 17 << 30;
const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses a longer header.
const MAX_HEADER_BYTES: usize = 10_000;

struct Header {
    /// The byte order, the kind and the size, such as `<f4`.
    descr: String,
    is_column_major: bool,
    sizes: Vec<usize>,
}

/// The header, and the data after it.
fn split_header(bytes: &[u8]) -> Result<(Header, &[u8]), String> {
    let (length, rest) =
        match *bytes.strip_prefix(MAGIC).ok_or("it does not start with NumPy's magic string")? {
            [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]) as usize, rest),
            [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
            _ => return Err("its header is cut short, or of an unknown version".into()),
        };
    if length > MAX_HEADER_BYTES {
        return Err(format!("its header is over the limit of {MAX_HEADER_BYTES} bytes"));
    }
    let (header, data) = rest.split_at_checked(length).ok_or("its header is cut short")?;
    // It is a Python dictionary. A plain array's opens only two brackets: its own and its shape's.
    let header = String::from_utf8_lossy(header).replace('"', "'").replace(char::is_whitespace, "");
    let field = |start: &str, ends: &[char]| Some(header.split_once(start)?.1.split_once(ends)?.0);
    let (true, Some(descr), Some(order @ ("True" | "False")), Some(shape)) = (
        header.matches(['{', '(', '[']).eq(["{", "("]),
        field("'descr':'", &['\'']),
        field("'fortran_order':", &[',', '}']),
        field("'shape':(", &[')']),
    ) else {
        return Err("it holds records, or its header is damaged".into());
    };
    let sizes: Option<Vec<usize>> = shape.split_terminator(',').map(|size| size.parse().ok()).collect();
    let times = |bytes: isize, &size: &usize| bytes.checked_mul(size.max(1).try_into().ok()?);
    let damaged = || format!("its shape ({}) is damaged", shape.replace(',', ", ").escape_debug());
    let sizes = sizes.filter(|sizes| sizes.iter().try_fold(8, times).is_some()).ok_or_else(damaged)?;
    Ok((Header { descr: descr.into(), is_column_major: order == "True", sizes }, data))
}

pub fn read(path: &Path) -> Result<Tensor, String> {
    let bytes = read_file(path, MAX_NPY_BYTES).map_err(|error| error.to_string())?;
    let (Header { descr, is_column_major, mut sizes }, data) = split_header(&bytes)
        .map_err(|why| format!("it is not a .npy file of numbers, as `numpy.save` writes: {why}"))?;
    let (kind, count) = (descr.trim_start_matches(['<', '>', '|', '=']), sizes.iter().product());
    macro_rules! values {
        ($type:ty, $widen:expr) => {{
            let decode = if descr.starts_with('>') { <$type>::from_be_bytes } else { <$type>::from_le_bytes };
            let elements = data.as_chunks().0.get(..count).ok_or("it is cut short or damaged")?;
            let values = elements.iter().map(|&bytes| decode(bytes)).map($widen);
            Tensor::new(&sizes, values, !kind.starts_with('f'))
        }};
    }
    let tensor = match kind {
        "f2" => values!(f16, f64::from),
        "f4" => values!(f32, f64::from),
        "f8" => values!(f64, f64::from),
        "u1" | "b1" => values!(u8, f64::from),
        "u2" => values!(u16, f64::from),
        "u4" => values!(u32, f64::from),
        "u8" => values!(u64, |value| value as f64),
        "i1" => values!(i8, f64::from),
        "i2" => values!(i16, f64::from),
        "i4" => values!(i32, f64::from),
        "i8" => values!(i64, |value| value as f64),
        _ => {
            let name = descr.escape_debug();
            return Err(format!(
                "its type is {name}; save it as integers, or as float16, float32 or float64"
            ));
        }
    };
    if !is_column_major {
        return Ok(tensor);
    }
    sizes.reverse();
    Ok(tensor.with(Layout::dense(&sizes).permuted(&Vec::from_iter((0..sizes.len()).rev()))))
}

/// NumPy has no bf16, so that is written as f32.
pub fn to_bytes(tensor: &Tensor, dtype: Dtype) -> Vec<u8> {
    let dtype = if matches!(dtype, Dtype::F16 | Dtype::F64) { dtype } else { Dtype::F32 };
    let shape = String::from_iter(tensor.sizes().iter().map(|size| format!("{size}, ")));
    let header = format!("{{'descr': '<f{}', 'fortran_order': False, 'shape': ({shape}), }}", dtype.bytes());
    // The data starts on a multiple of 64 bytes, after ten bytes of preamble and a newline.
    let width = (10 + header.len() + 1).next_multiple_of(64) - 11;
    file_bytes(&format!("{header:width$}\n"), &tensor.to_bytes(dtype))
}

fn file_bytes(header: &str, data: &[u8]) -> Vec<u8> {
    [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn is_npy_file(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<Tensor, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        read(file.path())
    }

    fn with_shape(shape: &str) -> Vec<u8> {
        file_bytes(&format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n"), &[])
    }

    #[test]
    fn either_byte_order_and_either_layout_give_the_same_numbers() {
        let header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2, 2), }";
        let by_rows = file_bytes(header, &[1, 0, 2, 0, 3, 0, 254, 255]);
        let header = r#"{"shape":(2,2),"descr":">i2","fortran_order":True}"#;
        let by_columns = file_bytes(header, &[0, 1, 0, 3, 0, 2, 255, 254]);
        for bytes in [&by_rows, &by_columns] {
            assert_eq!(read_bytes(bytes).unwrap().values(), [1.0, 2.0, 3.0, -2.0]);
        }
        assert!(read_bytes(&by_rows[..by_rows.len() - 1]).unwrap_err().contains("cut short"));
    }

    #[test]
    fn a_header_is_checked_before_anything_is_sized_by_it() {
        assert_eq!(read_bytes(&with_shape("(0, 3)")).unwrap().sizes(), [0, 3]);
        for (bytes, why) in [
            ([MAGIC, &[2, 0], &u32::MAX.to_le_bytes()].concat(), "over the limit of 10000 bytes"),
            (with_shape("()")[..20].into(), "its header is cut short"),
            (with_shape("(18446744073709551615, 5)"), "its shape (18446744073709551615, 5) is damaged"),
            (with_shape("(0, 4294967296, 4294967296)"), "is damaged"),
            (with_shape("(0x7fffffffffffffff, 4)"), "is damaged"),
            (with_shape(&"(".repeat(5000)), "its header is damaged"),
        ] {
            let error = read_bytes(&bytes).unwrap_err();
            assert!(error.contains(why), "{error}");
        }
    }
}
