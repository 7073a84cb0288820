//! NumPy's `.npy` files.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use half::f16;
use npyz::{AutoSerialize, DType, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};

use super::text::read_file;
use crate::problem::{Dtype, Layout, Tensor};

/// Large enough for the largest tensor in f64.
const MAX_NPY_BYTES: u64 = 17 << 30;
const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses a longer header.
const MAX_HEADER_BYTES: usize = 10_000;

/// `npyz` trusts a header: it allocates its length, backtracks through its brackets, and multiplies its sizes.
fn check_header(bytes: &[u8]) -> Result<(), String> {
    let (length, rest) =
        match *bytes.strip_prefix(MAGIC).ok_or("it does not start with NumPy's magic string")? {
            [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]) as usize, rest),
            [_, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
            _ => return Err("its header is cut short".into()),
        };
    if length > MAX_HEADER_BYTES {
        return Err(format!("its header is over the limit of {MAX_HEADER_BYTES} bytes"));
    }
    let header = String::from_utf8_lossy(rest.get(..length).ok_or("its header is cut short")?);
    // A plain array's header opens only two brackets: the dictionary and its shape.
    if !header.matches(['{', '(', '[']).eq(["{", "("]) {
        return Err("it holds records, or its header is damaged".into());
    }
    let shape = header.split(['(', ')']).nth(1).unwrap_or_default();
    let mut sizes = shape.split(',').map(str::trim).filter(|size| !size.is_empty());
    let elements =
        sizes.try_fold(1isize, |count, size| count.checked_mul(size.parse::<isize>().ok()?.max(1)));
    elements.map(drop).ok_or_else(|| format!("its shape ({}) is damaged", shape.escape_debug()))
}

pub fn read(path: &Path) -> Result<Tensor, String> {
    let bytes = read_file(path, MAX_NPY_BYTES).map_err(|error| error.to_string())?;
    let file = check_header(&bytes)
        .and_then(|()| NpyFile::new(&bytes[..]).map_err(|error| error.to_string()))
        .map_err(|why| format!("it is no .npy file of numbers, as `numpy.save` writes: {why}"))?;
    let mut sizes = Vec::from_iter(file.shape().iter().map(|&size| size as usize));
    let is_column_major = file.order() == Order::Fortran;
    let (kind, name) = match file.dtype() {
        DType::Plain(plain) => (Some((plain.type_char(), plain.size_field())), plain.to_string()),
        _ => (None, "a record".into()),
    };
    let values = match kind {
        Some((TypeChar::Float, 2)) => values_of(file, f16::to_f64),
        Some((TypeChar::Float, 4)) => values_of::<f32>(file, f64::from),
        Some((TypeChar::Float, 8)) => values_of::<f64>(file, f64::from),
        Some((TypeChar::Uint, 1)) => values_of::<u8>(file, f64::from),
        Some((TypeChar::Uint, 2)) => values_of::<u16>(file, f64::from),
        Some((TypeChar::Uint, 4)) => values_of::<u32>(file, f64::from),
        Some((TypeChar::Uint, 8)) => values_of(file, |value: u64| value as f64),
        Some((TypeChar::Int, 1)) => values_of::<i8>(file, f64::from),
        Some((TypeChar::Int, 2)) => values_of::<i16>(file, f64::from),
        Some((TypeChar::Int, 4)) => values_of::<i32>(file, f64::from),
        Some((TypeChar::Int, 8)) => values_of(file, |value: i64| value as f64),
        Some((TypeChar::Bool, _)) => values_of::<bool>(file, f64::from),
        _ => {
            return Err(format!(
                "its type is {name}; save it as integers, or as float16, float32 or float64"
            ));
        }
    };
    let values = values.map_err(|error| format!("it is cut short or damaged: {error}"))?;
    if sizes.iter().product::<usize>() != values.len() {
        return Err(format!("its shape {sizes:?} is damaged"));
    }
    let tensor = Tensor::new(&sizes, values, kind.is_some_and(|(type_char, _)| type_char != TypeChar::Float));
    if !is_column_major {
        return Ok(tensor);
    }
    sizes.reverse();
    Ok(tensor.with(Layout::dense(&sizes).permuted(&Vec::from_iter((0..sizes.len()).rev()))))
}

fn values_of<T: npyz::Deserialize>(file: NpyFile<&[u8]>, widen: fn(T) -> f64) -> io::Result<Vec<f64>> {
    file.data().map_err(io::Error::other)?.map(|value| value.map(widen)).collect()
}

/// NumPy has no bf16, so that is written as f32.
pub fn to_bytes(tensor: &Tensor, dtype: Dtype) -> io::Result<Vec<u8>> {
    fn encode<T: AutoSerialize>(tensor: &Tensor, round: fn(f64) -> T) -> io::Result<Vec<u8>> {
        let (mut bytes, shape) = (Vec::new(), Vec::from_iter(tensor.sizes().iter().map(|&size| size as u64)));
        let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd()?;
        writer.extend(tensor.values().into_iter().map(round))?;
        writer.finish().map(|()| bytes)
    }
    match dtype {
        Dtype::F16 => encode(tensor, f16::from_f64),
        Dtype::F64 => encode(tensor, f64::from),
        _ => encode(tensor, |value| value as f32),
    }
}

pub fn is_one(path: &Path) -> bool {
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
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat()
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
