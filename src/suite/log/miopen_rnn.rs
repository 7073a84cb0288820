//! MIOpenDriver's `rnn` and `rnn_seq` commands.

use super::fields::Fields;
use crate::net::SeededRnn;
use crate::problem::{Cell, Gemm, Rnn};
use crate::suite::cells::one_of;
use crate::suite::rnn::{CELLS, listed};

/// Where sequences differ in length, each has its own listed.
const MOST_UNEQUAL: usize = 1 << 16;

/// What is not given has the driver's default. `rnn_seq` lists the sequences' lengths, and `rnn` each step's batch.
pub fn seeded(fields: &Fields, lists_lengths: bool) -> Result<SeededRnn, String> {
    let size = |names, default| fields.whole(names, Gemm::LARGEST_SIZE).map(|size| size.unwrap_or(default));
    if size(&["inputmode", "p"], 0)? != 0 {
        return Err("RNNs that skip their input's projection are not run".into());
    }
    let cell = fields.value(&["mode", "m"], |text| one_of(CELLS, text))?.unwrap_or(Cell::Tanh);
    let rnn = Rnn::new(cell, size(&["in_h", "in_vec", "W"], 32)?, size(&["hid_h", "H"], 32)?)
        .layers(size(&["num_layer", "l"], 1)?)
        .bidirectional(fields.is_on(&["bidirection", "r"]));
    let steps = size(&["seq_len", "k"], if lists_lengths { 10 } else { 1 })?;
    let batches = fields
        .value(&["batchsize", "batch_size", "n"], listed)?
        .filter(|all| !all.is_empty())
        .unwrap_or(vec![4]);
    let lengths = match lists_lengths {
        true => fields.value(&["seq_len_array", "K"], listed)?.unwrap_or_default(),
        false => lengths_of(&batches[..batches.len().min(steps.max(1))], steps)?,
    };
    Ok(SeededRnn { rnn, has_bias: fields.is_on(&["bias", "b"]), steps, batch: batches[0] as usize, lengths })
}

/// The last batch goes on for all further steps.
fn lengths_of(batches: &[i32], steps: usize) -> Result<Vec<i32>, String> {
    let (first, last) = (batches[0], batches[batches.len() - 1]);
    if !batches.is_sorted_by(|x, y| x >= y) {
        return Err("batchsize grows from one step to the next".into());
    }
    if first != last && first as usize > MOST_UNEQUAL {
        return Err(format!("it has over {MOST_UNEQUAL} sequences of unequal lengths"));
    }
    let length =
        |row: i32| if row < last { steps } else { batches.partition_point(|&batch| batch > row) } as i32;
    Ok((0..if first == last { 0 } else { first }).map(length).collect())
}
