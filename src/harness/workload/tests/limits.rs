use super::*;
use crate::harness::workload::table::MAX_ROWS;
use crate::harness::workload::text::{MAX_FILE_BYTES, MAX_LINE_BYTES};

#[test]
fn a_file_past_the_limit_is_refused_by_its_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert!(Suite::open(file.path(), None, &[], &mut drop).unwrap_err().contains("over the limit of 2 GiB"));
}

#[test]
fn a_table_past_the_limits_is_refused_before_its_rows_are_read() {
    let error = parse(format!("m,n,k\n{}", "1\n".repeat(MAX_ROWS + 1))).0.unwrap_err();
    assert_eq!(error, "f.csv: it has 2000001 rows, over the limit of 2000000; split it");
    let error = parse(format!("m,n,k\n1,2,3{}", ",".repeat(MAX_LINE_BYTES))).0.unwrap_err();
    assert_eq!(error, "f.csv:2:1: the line is over the limit of 1048576 bytes");
}
