use super::super::call::{Call, LogLayer, Parsed, usual_types};
use super::super::tally::Tally;
use super::*;
use crate::harness::workload::text::MAX_LINE_BYTES;
use crate::harness::workload::{Logger, Skipped};

const GEMM: &str = "./rocblas-bench -f gemm -m 2 -n 3 -k 5 --lda 2 --ldb 5 --ldc 2";
const CLEAN: &str = "\
./rocblas-bench -f gemm -m 2 -n 3 -k 5 --lda 2 --ldb 5 --ldc 2
MIOpenDriver conv -n 1 -c 3 -H 32 -W 32 -k 32 -y 3 -x 3 -F 1
- { rocblas_function: rocblas_sgemm, M: 2, N: 3, K: 5, call_count: 10 }
GemmTunableOp_float_NN,nn_2_3_5_ld_2_5_2
hipblaslt-bench -m 2 -n 3 -k 5 --compute_type f32_r
";

#[test]
fn formats_mix_and_only_equal_calls_from_one_library_merge() {
    let wanted = [("32x900x27.NN", 1), ("3x2x5.NN", 10), ("3x2x5.NN.2", 1), ("3x2x5.NN.f16", 1)];
    assert_eq!(names_and_calls(&groups(CLEAN)), wanted);
}

#[test]
fn a_log_as_programs_write_it_and_people_save_it_reads_the_same() {
    let around =
        |before: &str, after: &str| String::from_iter(CLEAN.lines().flat_map(|line| [before, line, after]));
    let noise =
        "\nloss: 1, 2, 3\nrocblas-bench INFO: lda < min_lda\n{'function': 'main'}\n- an item\nTests:\nok\n";
    for text in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace(" -", "\u{a0}-").replace("Driver ", "Driver\u{a0}"),
        CLEAN.replace(" -n", " \\\n\t-n").replace("bench -", "bench \\ \r\n -"),
        format!("Starting\n# {GEMM}\n{}", around("", noise)),
        around("12:00:01.5 [rank0]: MIOpen(HIP): Command [LogCmdConvolution] ", "  \n"),
        around("\x1b[1;32m", "\x1b[0m\n"),
    ] {
        let (suite, warnings) = read_as(&text, None);
        assert_eq!((suite.unwrap().groups, warnings), (groups(CLEAN), vec![]), "{text}");
    }
    let utf16 = || "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16());
    assert_eq!(groups(Vec::from_iter(utf16().flat_map(u16::to_le_bytes))), groups(CLEAN));
    assert_eq!(groups(Vec::from_iter(utf16().flat_map(u16::to_be_bytes))), groups(CLEAN));
    assert_eq!(groups([b"caf\xe9\n", CLEAN.as_bytes()].concat()), groups(CLEAN));
}

#[test]
fn the_first_header_or_call_decides_between_a_table_and_a_log() {
    assert_eq!(only(&format!("# {GEMM}\nFrom rocblas-bench logs\nname,m,n,k\n{GEMM},1,1,1")).origin, None);
    assert_eq!(only(&format!("{GEMM}\nm,n,k\n1,1,1")).name, "3x2x5.NN");
    assert_eq!(only(&format!("transA,M,N,K,us\nN,8,8,8,1.5\n{GEMM}")).name, "3x2x5.NN");
}

#[test]
fn calls_that_run_together_are_counted() {
    let entry = "- { rocblas_function: rocblas_sgemm, M: 2, N: 3, K: 5 }";
    assert!(warnings(&format!("{GEMM}\n{entry}{entry}\n"))[1].contains("two calls run together"));
    assert_eq!(only(&format!("{entry} # layer {{0}}")).name, "3x2x5.NN");
}

#[test]
fn skipped_lines_are_counted_and_named() {
    let axpy = "- { rocblas_function: rocblas_saxpy, N: 9, call_count: 7 }\n";
    let (suite, warnings) =
        read_as(format!("{GEMM}\n{axpy}noise\n{}", "MIOpenDriver conv -F 2\n".repeat(4)), None);
    assert_eq!(
        warnings,
        [
            "f.log: left out 11 of 12 calls, on 5 of 6 lines",
            "f.log: 4 lines (at 4, 5, 6, ...): backward convolutions are not run",
            "f.log: 1 line (at 2): rocBLAS's `saxpy` is not a GEMM",
        ]
    );
    let axpy = Skipped { reason: "rocBLAS's `saxpy` is not a GEMM".into(), lines: 1, calls: 7 };
    assert_eq!(suite.unwrap().skipped[1], axpy);
}

#[test]
fn however_many_reasons_there_are_few_are_shown_and_every_line_is_counted() {
    let others = String::from_iter((0..300).map(|function| format!("rocblas-bench -f f{function}\x07\n")));
    let (suite, warnings) = read_as(format!("{GEMM}\n{others}"), None);
    let skipped = suite.unwrap().skipped;
    assert_eq!((skipped.len(), skipped.iter().map(|skipped| skipped.lines).sum()), (101, 300));
    assert_eq!((warnings.len(), &warnings[11][..]), (12, "f.log: 91 lines for rarer reasons"));
    assert!(!warnings.concat().contains('\x07'));
}

#[test]
fn an_overriding_type_resets_the_output_and_drops_the_solution() {
    let line = format!("{GEMM} -f gemm_ex -r f16_r --d_type f32_r --algo 1 --solution_index 5\n");
    let group = read_as(line, Some(Dtype::Bf16)).0.unwrap().groups.remove(0);
    assert_eq!(group.products, [Gemm::of(Product::new(3, 2, 5), Dtype::Bf16).unwrap()]);
    assert_eq!((&group.name[..], group.origin.unwrap().solution), ("3x2x5.NN.bf16", None));
}

#[test]
fn a_line_past_the_limit_is_skipped() {
    let message = warnings(&format!("{GEMM}\n{GEMM}{}\n", " -i 1".repeat(MAX_LINE_BYTES / 5)));
    assert_eq!(message[1], "f.log: 1 line (at 2): the line is over the limit of 1048576 bytes");
}

#[test]
fn only_distinct_products_count_towards_the_limit() {
    let mut tally = Tally::new("f.log", None, 2);
    let errors = [1, 2, 1, 2, 3].map(|m| {
        let call = Call::new(vec![Product::new(m, 1, 1)], usual_types(Dtype::F32));
        tally.add(9, Parsed::new(Logger::Miopen, LogLayer::Bench, Ok(call))).err()
    });
    let error = "f.log:9: it is over the limit of 2 distinct products; split it";
    assert_eq!(errors, [None, None, None, None, Some(error.into())]);
}
