//! MIOpenDriver's `rnn` and `rnn_seq` commands.

use std::sync::LazyLock;

use super::{Call, Fields, Flags, usual_types};
use crate::harness::workload::cells::one_of;
use crate::harness::workload::rnn::{CELLS, integer_list};
use crate::net::SeededRnn;
use crate::problem::{Cell, Dtype, Gemm, Rnn};

/// Sequences of unequal lengths have each length stored, so their number is limited.
const MAX_UNEQUAL_SEQUENCES: usize = 1 << 16;

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    Flags::new(
        "n W H l b m p r q? k K? a? I? c? F?",
        &[],
        "batchsize batch_size in_h in_vec hid_h num_layer bias mode inputmode bidirection use_padding seq_len \
         seq_len_array rnnalgo io_layout fwdtype forw datatype f use_dropout U dropout P seed_low L seed_high M iter i \
         verify V time t wall w dump_output o",
    )
});

pub fn call(fields: &Fields, dtype: Dtype, lists_lengths: bool, is_complete: bool) -> Result<Call, String> {
    let (ending, mut dropped) = FLAGS.check(fields, is_complete)?;
    dropped.extend(fields.is_on(&["use_dropout", "U"]).then(|| "dropout".into()));
    let is_training = fields.text(&["fwdtype", "c"]) == Some("0");
    dropped.extend(is_training.then(|| "what training keeps of each step".into()));
    let rnn = Some(seeded(fields, lists_lengths)?);
    Ok(Call { rnn, ending, dropped, ..Call::new(vec![], usual_types(dtype)) })
}

/// `rnn_seq` lists the sequences' lengths, and `rnn` each step's batch.
fn seeded(fields: &Fields, lists_lengths: bool) -> Result<SeededRnn, String> {
    let size = |names, default| fields.integer(names, Gemm::MAX_SIZE).map(|size| size.unwrap_or(default));
    if size(&["inputmode", "p"], 0)? != 0 {
        return Err("RNNs that skip their input's projection are not run".into());
    }
    let cell = fields.value(&["mode", "m"], |text| one_of(CELLS, text))?.unwrap_or(Cell::Tanh);
    let rnn = Rnn::new(cell, fields.size(&["in_h", "in_vec", "W"])?, fields.size(&["hid_h", "H"])?)
        .layers(size(&["num_layer", "l"], 1)?)
        .bidirectional(fields.is_on(&["bidirection", "r"]));
    let steps = fields.size(&["seq_len", "k"])?;
    let batches = fields.value(&["batchsize", "batch_size", "n"], integer_list)?;
    let batches = batches.filter(|batches| !batches.is_empty()).unwrap_or(vec![4]);
    let lengths = match lists_lengths {
        true => fields.value(&["seq_len_array", "K"], integer_list)?.unwrap_or_default(),
        false => lengths_of(&batches[..batches.len().min(steps.max(1))], steps)?,
    };
    Ok(SeededRnn { rnn, has_bias: fields.is_on(&["bias", "b"]), steps, batch: batches[0] as usize, lengths })
}

/// The sequences' lengths from each time step's batch size. The last batch size holds for all further steps.
fn lengths_of(batches: &[i32], steps: usize) -> Result<Vec<i32>, String> {
    let (first, last) = (batches[0], batches[batches.len() - 1]);
    if !batches.is_sorted_by(|x, y| x >= y) {
        return Err("batchsize grows from one step to the next".into());
    }
    if first != last && first as usize > MAX_UNEQUAL_SEQUENCES {
        return Err(format!("it has over {MAX_UNEQUAL_SEQUENCES} sequences of unequal lengths"));
    }
    let length =
        |row: i32| if row < last { steps } else { batches.partition_point(|&batch| batch > row) } as i32;
    Ok((0..if first == last { 0 } else { first }).map(length).collect())
}
