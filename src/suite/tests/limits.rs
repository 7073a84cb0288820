use std::io::{self, Read};

use super::*;
use crate::suite::source::{LONGEST_LINE, MOST_BYTES, MOST_ROWS, read_within};

#[test]
fn a_file_past_the_limit_is_refused_by_its_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MOST_BYTES + 1).unwrap();
    assert!(Suite::open(file.path(), None, &[], &mut drop).unwrap_err().contains("over the limit of 2 GiB"));
}

#[test]
fn a_pipe_is_read_only_as_far_as_the_limit() {
    assert_eq!(read_within(io::repeat(7), 0, 4).unwrap(), None);
    assert_eq!(read_within(io::repeat(7).take(4), 0, 4).unwrap(), Some(vec![7; 4]));
}

#[test]
fn a_table_past_the_limits_is_refused_before_its_rows_are_read() {
    let said = parse(format!("m,n,k\n{}", "1\n".repeat(MOST_ROWS + 1))).0.unwrap_err();
    assert_eq!(said, "f.csv: it has 2000001 rows, over the limit of 2000000; split it");
    let said = parse(format!("m,n,k\n1,2,3{}", ",".repeat(LONGEST_LINE))).0.unwrap_err();
    assert_eq!(said, "f.csv:2:1: the line is over the limit of 1048576 bytes");
}
