//! A model's constants, stored in its file or as external data.

use std::collections::HashMap;
use std::io;
use std::path::{Component, Path};

use bytes::Bytes;

use super::proto;
use crate::error::{Error, Result};
use crate::net::graph::{elements, require};
use crate::problem::{Dtype, Integer, Tensor};

/// ONNX's element types, in the order of their codes in `onnx.proto`.
const TYPE_NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 \
    complex64 complex128 bfloat16";

#[derive(Clone, Copy, PartialEq)]
pub enum ElementType {
    Float(Dtype),
    Integer(Integer),
}

impl ElementType {
    /// The float type with this code, or None for any other type.
    pub fn float(number: i64) -> Option<Dtype> {
        if let Ok(Self::Float(dtype)) = Self::from_code(number) { Some(dtype) } else { None }
    }

    pub fn from_code(number: i64) -> Result<Self> {
        let name = usize::try_from(number).ok().and_then(|number| TYPE_NAMES.split_whitespace().nth(number));
        Ok(match name {
            Some("float") => Self::Float(Dtype::F32),
            Some("float16") => Self::Float(Dtype::F16),
            Some("bfloat16") => Self::Float(Dtype::Bf16),
            Some("double") => Self::Float(Dtype::F64),
            Some("int64") => Self::Integer(Integer::I64),
            Some("int32") => Self::Integer(Integer::I32),
            Some("bool") => Self::Integer(Integer::Bool),
            Some(name) => return Err(Error::Unsupported(format!("the type {name} is not supported"))),
            None => return Err(Error::Unsupported(format!("the type numbered {number} is not supported"))),
        })
    }
}

pub fn sizes_of(listed: &[i64]) -> Result<Vec<usize>> {
    let sizes = listed.iter().map(|&size| usize::try_from(size)).collect::<std::result::Result<Vec<_>, _>>();
    let sizes = sizes.map_err(|_| Error::Invalid(format!("the shape {listed:?} has a negative size")))?;
    elements(&sizes).map(|_| sizes)
}

/// An external tensor must have been through `ExternalData::fill` first.
pub fn tensor(stored: &proto::Tensor) -> Result<Tensor> {
    let (sizes, element) = (sizes_of(&stored.sizes)?, ElementType::from_code(stored.element_type.into())?);
    let width = match element {
        ElementType::Float(dtype) => dtype.bytes(),
        ElementType::Integer(integer) => integer.bytes(),
    };
    let bytes: Bytes = match element {
        _ if !stored.raw.is_empty() => stored.raw.clone(),
        ElementType::Float(Dtype::F32) => Bytes::copy_from_slice(bytemuck::cast_slice(&stored.floats)),
        ElementType::Float(Dtype::F64) => Bytes::copy_from_slice(bytemuck::cast_slice(&stored.doubles)),
        ElementType::Integer(Integer::I64) => Bytes::copy_from_slice(bytemuck::cast_slice(&stored.longs)),
        _ => stored.ints.iter().flat_map(|int| int.to_le_bytes().into_iter().take(width)).collect(),
    };
    let (expected, actual) = (elements(&sizes)? * width, bytes.len());
    require!(actual == expected, "its shape {sizes:?} takes {expected} bytes, and it has {actual}");
    Ok(match element {
        ElementType::Float(dtype) => Tensor::of_bytes(&sizes, bytes, dtype),
        ElementType::Integer(integer) => Tensor::new(&sizes, integer.decode(&bytes), true),
    })
}

pub type ReadFile = fn(&Path) -> io::Result<Bytes>;

/// The files of external data, each read once.
pub struct ExternalData<'a> {
    pub folder: Option<(&'a Path, ReadFile)>,
    pub files: HashMap<String, Bytes>,
}

impl ExternalData<'_> {
    pub fn fill(&mut self, stored: &mut proto::Tensor) -> Result<()> {
        if !stored.is_external {
            return Ok(());
        }
        let entry =
            |key: &str| stored.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let location =
            entry("location").ok_or_else(|| Error::Invalid("its external data has no location".into()))?;
        let invalid = |why: String| Error::Invalid(format!("its data is in {location:?}: {why}"));
        if !self.files.contains_key(location) {
            let no_folder = || invalid("open the model by its path, so that this is found".into());
            let (folder, read_file) = self.folder.ok_or_else(no_folder)?;
            let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if !Path::new(location).components().all(stays_inside) {
                return Err(invalid("that is outside the model's folder".into()));
            }
            let file = read_file(&folder.join(location))
                .map_err(|error| invalid(format!("{error}; keep it beside the model")))?;
            self.files.insert(location.clone(), file);
        }
        let number = |key| {
            let parsed = entry(key).map(|text| text.parse::<usize>()).transpose();
            parsed.map_err(|_| invalid(format!("its {key} is not a whole number")))
        };
        let (file, start) = (&self.files[location], number("offset")?.unwrap_or(0));
        let end = number("length")?.map_or(file.len().max(start), |length| start.saturating_add(length));
        if end > file.len() {
            return Err(invalid(format!("that is cut short, with {} of at least {end} bytes", file.len())));
        }
        stored.raw = file.slice(start..end);
        Ok(())
    }
}
