//! NumPy's `.npy` files.

use std::path::Path;
use std::{fs, io};

use half::f16;
use npyz::{AutoSerialize, DType, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};

use crate::problem::{Dtype, Layout, Tensor};

pub fn read(path: &Path) -> Result<Tensor, String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let file = NpyFile::new(&bytes[..])
        .map_err(|error| format!("it is no .npy file, as `numpy.save` writes: {error}"))?;
    let mut sizes = Vec::from_iter(file.shape().iter().map(|&size| size as usize));
    let is_by_columns = file.order() == Order::Fortran;
    let (kind, name) = match file.dtype() {
        DType::Plain(own) => (Some((own.type_char(), own.size_field())), own.to_string()),
        _ => (None, "a record".into()),
    };
    let values = match kind {
        Some((TypeChar::Float, 2)) => values_of(file, f16::to_f64),
        Some((TypeChar::Float, 4)) => values_of::<f32>(file, f64::from),
        Some((TypeChar::Float, 8)) => values_of::<f64>(file, f64::from),
        Some((TypeChar::Int, 4)) => values_of::<i32>(file, f64::from),
        Some((TypeChar::Int, 8)) => values_of(file, |own: i64| own as f64),
        Some((TypeChar::Bool, _)) => values_of::<bool>(file, f64::from),
        _ => {
            return Err(format!(
                "its type is {name}; save it as float16, float32 or float64, or indices as int32 or int64"
            ));
        }
    };
    let values = values.map_err(|error| format!("it is cut short or damaged: {error}"))?;
    if sizes.iter().try_fold(1usize, |all, &size| all.checked_mul(size)) != Some(values.len()) {
        return Err(format!("its shape {sizes:?} is damaged"));
    }
    let tensor = Tensor::new(&sizes, values, kind.is_some_and(|(own, _)| own != TypeChar::Float));
    if !is_by_columns {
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
    fn written<T: AutoSerialize>(tensor: &Tensor, round: fn(f64) -> T) -> io::Result<Vec<u8>> {
        let (mut bytes, shape) = (Vec::new(), Vec::from_iter(tensor.sizes().iter().map(|&size| size as u64)));
        let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd()?;
        writer.extend(tensor.values().into_iter().map(round))?;
        writer.finish().map(|()| bytes)
    }
    match dtype {
        Dtype::F16 => written(tensor, f16::from_f64),
        Dtype::F64 => written(tensor, f64::from),
        _ => written(tensor, |value| value as f32),
    }
}

pub fn is_one(path: &Path) -> bool {
    fs::File::open(path).and_then(NpyFile::new).is_ok()
}
