//! The cases of the setup kernels whose output can be read as it is.

use std::ptr;
use std::sync::Arc;

use super::case::{Case, Finding};
use crate::backend::{Argument, Grid, Queue};
use crate::error::Result;
use crate::kernels::{BIASES, Element, Entry, TABLE_UPLOAD};
use crate::problem::{Dtype, Numbers, Tensor};
use crate::sys::kernel::{BiasPairs, UploadChunk};

/// Launches at least this many threads.
///
/// # Safety
/// As for `Backend::launch`.
unsafe fn launch(queue: &Queue, entry: &Entry, threads: u32, argument: Argument) -> Result<()> {
    let grid = Grid::new(threads.div_ceil(entry.threads), entry.threads, 0);
    // SAFETY: the caller's promise.
    unsafe { queue.device.launch(queue.stream(), entry, grid, argument) }
}

fn compare(name: &str, actual: impl IntoIterator<Item = f64>, expected: &[f64]) -> Option<Finding> {
    let (at, (actual, expected)) =
        actual.into_iter().zip(expected).enumerate().find(|(_, (x, y))| x != *y)?;
    Some(Finding::Wrong(format!("element {at} of {name} is {actual}, and should be {expected}")))
}

pub fn table_upload() -> Case {
    const GIVEN: usize = 200;
    const VECTORS: usize = 700;
    Case::new((Dtype::F32, "a table and then zeros"), [&TABLE_UPLOAD], |queue| {
        // The last vector is not to be written.
        let mut expected = vec![Dtype::F32.poison(); 4 * (VECTORS + 1)];
        let (buffer, mut chunk) = (queue.upload(&expected)?, Box::<UploadChunk>::default());
        (1..).zip(chunk.words.as_flattened_mut()).for_each(|(number, word)| *word = number);
        (chunk.to, chunk.given, chunk.vectors) = (buffer.as_ptr().cast(), GIVEN as u32, VECTORS as u32);
        expected[..4 * VECTORS].fill(0);
        expected[..4 * GIVEN].copy_from_slice(chunk.words[..GIVEN].as_flattened());
        // SAFETY: the buffer is on this device and has room for the vectors, and the download waits.
        unsafe { launch(queue, &TABLE_UPLOAD, chunk.vectors, Argument::UploadChunk(&chunk))? };
        let [actual, expected] = [queue.download(&buffer)?, expected]
            .map(|words| Vec::from_iter(words.into_iter().map(f64::from)));
        Ok(compare("the workspace", actual, &expected).unwrap_or(Finding::Right))
    })
}

pub fn biases(dtypes: &[Dtype]) -> Vec<Case> {
    let case = |dtype: Dtype, (cell, gates)| {
        Case::new((dtype, cell), [&BIASES], move |queue| add_biases(queue, dtype, gates))
    };
    dtypes.iter().flat_map(|&dtype| [case(dtype, ("an LSTM", 4)), case(dtype, ("a GRU", 3))]).collect()
}

fn add_biases(queue: &Arc<Queue>, dtype: Dtype, gates: usize) -> Result<Finding> {
    const SETS: usize = 2;
    const HIDDEN: usize = 45;
    // Small whole numbers add exactly in every type.
    let bias = |which: usize, line: usize| ((7 * line + 13 * which) % 61) as f64 - 30.0;
    let lines = gates * HIDDEN;
    let upload = |which| {
        queue.upload(&Tensor::new(&[lines], (0..lines).map(|line| bias(which, line)), false).to_bytes(dtype))
    };
    let given = (0..2 * SETS).map(upload).collect::<Result<Vec<_>>>()?;
    let addresses =
        queue.upload(&Vec::from_iter(given.iter().map(|bias| bias.as_ptr().expose_provenance())))?;
    let mut sums = Numbers::poisoned(dtype, SETS * lines);
    let (summed, extras) = (queue.upload(sums.bytes())?, queue.zeros::<f32>(4 * SETS * HIDDEN)?);
    let pairs = BiasPairs {
        timestamps: ptr::null_mut(),
        given: addresses.as_ptr().cast(),
        summed: summed.as_ptr().cast(),
        extras: extras.as_ptr(),
        sets: SETS as u32,
        gates: gates as u32,
        hidden: HIDDEN as u32,
        dtype: Element::planned(dtype).tag,
    };
    // SAFETY: the buffers are on this device and as large as the argument says, and the read waits.
    unsafe { launch(queue, &BIASES, sums.len() as u32, Argument::BiasPairs(&pairs))? };
    queue.read(&summed, sums.bytes_mut())?;

    let (mut expected_sums, mut expected_extras) = (Vec::new(), vec![0.0; extras.len()]);
    for (set, line) in (0..SETS * lines).map(|at| (at / lines, at % lines)) {
        let [input, recurrent] = [0, 1].map(|which| bias(2 * set + which, line));
        // A GRU keeps its candidate's recurrent bias apart.
        let is_apart = gates == 3 && line >= 2 * HIDDEN;
        expected_sums.push(if is_apart { input } else { input + recurrent });
        if is_apart {
            expected_extras[4 * (set * HIDDEN + line % HIDDEN)] = recurrent;
        }
    }
    let extras = queue.download(&extras)?.into_iter().map(f64::from);
    let of_sums = compare("the summed biases", (0..sums.len()).map(|at| sums.get(at)), &expected_sums);
    Ok(of_sums
        .or_else(|| compare("the recurrent biases", extras, &expected_extras))
        .unwrap_or(Finding::Right))
}
