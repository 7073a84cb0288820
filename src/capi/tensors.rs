//! A network's inputs and outputs, as the header describes them.

use std::ffi::CString;

use super::arguments::{size, type_number};
use super::boundary::{listed, null};
use crate::error::Result;
use crate::net::{Port, Size};
use crate::problem::{Dtype, Integer};
use crate::sys::capi::*;

#[derive(Default)]
pub struct Tensors {
    pub all: Vec<wavefill_tensor>,
    /// The names and sizes that `all` points to.
    owned: Vec<(CString, Vec<i64>)>,
}

impl Tensors {
    pub fn declared(ports: &[Port]) -> Self {
        let (mut tensors, open) = (Self::default(), WAVEFILL_OPEN.into());
        for port in ports {
            let number = |size: &Size| if let Size::Fixed(size) = *size { size as i64 } else { open };
            let sizes = port.sizes.as_ref().map(|sizes| sizes.iter().map(number).collect());
            tensors.push(port, port.dtype.unwrap_or_default(), sizes, 0);
        }
        tensors
    }

    /// Floats have the network's type, whatever the model declares.
    pub fn planned(ports: &[Port], shapes: &[Vec<usize>], dtype: Dtype) -> Self {
        let mut tensors = Self::default();
        for (port, shape) in ports.iter().zip(shapes) {
            let bytes = shape.iter().product::<usize>() * port.integer.map_or(dtype.bytes(), Integer::bytes);
            tensors.push(port, dtype, Some(shape.iter().map(|&size| size as i64).collect()), bytes);
        }
        tensors
    }

    fn push(&mut self, port: &Port, dtype: Dtype, sizes: Option<Vec<i64>>, bytes: usize) {
        let type_ = match port.integer {
            Some(Integer::Bool) => WAVEFILL_BOOL,
            Some(Integer::I32) => WAVEFILL_I32,
            Some(Integer::I64) => WAVEFILL_I64,
            None => type_number(dtype),
        };
        let rank = sizes.as_ref().map_or(WAVEFILL_OPEN.into(), |sizes| sizes.len() as i64);
        self.owned.push((
            CString::new(port.name.replace('\0', " ")).unwrap_or_default(),
            sizes.unwrap_or_default(),
        ));
        let (name, sizes) = &self.owned[self.all.len()];
        let shape = wavefill_shape { rank, sizes: sizes.as_ptr() };
        self.all.push(wavefill_tensor { name: name.as_ptr(), type_: type_.cast_signed(), shape, bytes });
    }

    /// # Safety
    /// Each pointer is null or can be written.
    pub unsafe fn list(&self, tensors: *mut *const wavefill_tensor, count: *mut usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let (tensors, count) = unsafe { (tensors.as_mut(), count.as_mut()) };
        let (tensors, count) = (tensors.ok_or_else(|| null("tensors"))?, count.ok_or_else(|| null("count"))?);
        (*tensors, *count) = (self.all.as_ptr(), self.all.len());
        Ok(())
    }
}

/// # Safety
/// `start` is null or points to `count` shapes, and each one's `sizes` is null or has `rank` entries.
pub unsafe fn shapes(start: *const wavefill_shape, count: usize) -> Result<Vec<Vec<usize>>> {
    let sizes_of = |(index, shape): (usize, &wavefill_shape)| {
        let name = |field: &str| format!("shapes[{index}].{field}");
        // SAFETY: the caller's promise.
        let sizes = unsafe { listed(&name("sizes"), shape.sizes, size(&name("rank"), shape.rank)?)? };
        sizes.iter().enumerate().map(|(axis, &given)| size(&name(&format!("sizes[{axis}]")), given)).collect()
    };
    // SAFETY: the caller's promise.
    unsafe { listed("shapes", start, count)? }.iter().enumerate().map(sizes_of).collect()
}
