//! Tables of RNNs, and MIOpenDriver's lines for them.

use super::*;
use crate::net::SeededRnn;
use crate::problem::{Cell, Rnn};

fn suite(text: &str) -> Suite {
    Suite::read("f", "f.csv", text.as_bytes(), None, &mut |warning| panic!("{warning}"))
        .inspect(assert_reads_back)
        .unwrap()
}

#[test]
fn a_table_has_every_kind_and_defaults_for_all_but_four_columns() {
    let all = suite(
        "name,cell,hidden,batch,steps,input,layers,bidirectional,bias,lengths,calls,dtype\n\
         ,LSTM,8,2,5\n\
         '=x,gru-reset-before,8,3,5,4,2,TRUE,no,\"5, 1 3\",7,half\n\
         ,lstm,8,2,5,,,,,5 5\n",
    );
    assert_eq!(names(&all.groups), ["lstm.h8.b2.t5", "=x", "lstm.h8.b2.t5.2"]);
    let (rnn, group) = (Rnn::new(Cell::GruResetBefore, 4, 8).layers(2).bidirectional(true), &all.groups[1]);
    let seeded = SeededRnn { rnn, has_bias: false, steps: 5, batch: 3, lengths: vec![5, 1, 3] };
    assert_eq!((group.rnn(), group.calls, group.dtype()), (Some(&seeded), 7, Dtype::F16));
    // 9 time steps in 2 directions, with 24 gate units. The layers' inputs are 4 and 16 wide, and each state is 8.
    assert_eq!(group.flop(), f64::from(2 * 9 * 2 * 24 * (4 + 16 + 8 + 8)));
}

#[test]
fn deepbenchs_table_is_named_by_its_sets() {
    let all =
        suite("set,hidden,batch,timesteps,cell\ntraining,16,4,50,vanilla\ninference_server,8,1,25,gru\n");
    assert_eq!(names(&all.groups), ["training.relu.h16.b4.t50", "inference_server.gru.h8.b1.t25"]);
}

#[test]
fn a_table_of_both_products_and_rnns_is_ambiguous() {
    let error = parse("cell,hidden,batch,steps,m,n,k\nlstm,8,2,5,32,2,8\n").0.unwrap_err();
    assert!(error.contains("column `hidden`: it is not known"), "{error}");
}

#[test]
fn a_wrong_cell_is_located() {
    for (row, expected) in [
        ("lstn,8,2,5", "2:1: column `cell`: `lstn` is not one of lstm"),
        ("lstm,0,2,5", "2:2: column `hidden`: it must be at least 1"),
        ("lstm,8,2,", "2:4: column `steps`: the size is missing"),
        ("lstm,8,2,5,1 2 3", "2:5: column `lengths`: it has 3 lengths for a batch of 2"),
        ("lstm,8,2,5,6 1", "2:5: column `lengths`: each length must be from 1 to its 5 steps"),
        ("lstm,8,2,5,,f64", "2:6: column `dtype`: networks run in f32, f16 and bf16"),
        ("lstm,1024,4,100000", "over the limit of 4 GiB"),
        ("lstm,1073741824,1073741824,1073741824", "over the limit"),
    ] {
        let error = parse(format!("cell,hidden,batch,steps,lengths,dtype\n{row}\n")).0.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(parse("cell,hidden,batch\nlstm,1,1\n").0.unwrap_err().contains("the header has no column steps"));
}

#[test]
fn miopens_lines_give_each_steps_batch_or_each_sequences_length() {
    let stepped = "MIOpenDriver rnn -n 4,4,3,1 -k 6 -H 16 -W 8 -l 3 -F 1 -b 0 -r 1 -m lstm\n";
    let listed = "MIOpenDriver rnn_seqfp16 -n 2 -W 32 -H 32 -k 3 -K 3,2 -b 1 -m gru -F 1\n";
    let all = suite(&format!("{stepped}{listed}{stepped}"));
    assert_eq!(names(&all.groups), ["lstm.h16.b4.t6.i8.l3.bi.ragged", "gru.h32.b2.t3.ragged.f16"]);
    let summary = |group: &Group| group.rnn().map(|rnn| (group.calls, rnn.has_bias, rnn.lengths.clone()));
    assert_eq!(summary(&all.groups[0]), Some((2, false, vec![6, 3, 3, 2])));
    assert_eq!(summary(&all.groups[1]), Some((1, true, vec![3, 2])));

    let mut mixed = suite(&format!("MIOpenDriver conv -c 3 -H 8 -W 8 -k 4 -y 3 -x 3 -F 1\n{stepped}"));
    let others = mixed.take_derived_suites();
    assert_eq!((mixed.has_rnns(), others[1].name.as_str(), others[1].has_rnns()), (false, "f-rnn", true));
}
