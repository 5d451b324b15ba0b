//! The table of nvcc's options says what the oldest and the newest nvcc say of themselves.

use std::collections::BTreeSet;
use std::process::Command;

use self::table::{Row, TABLE, ValueForm};
use crate::support::*;

#[allow(dead_code, reason = "the table is private, so its source is included")]
#[path = "../../src/nvcc/options/table.rs"]
mod table;

#[test]
fn the_table_has_each_option_of_the_help_and_takes_a_value_where_nvcc_does() {
    let mut unseen: BTreeSet<_> = TABLE.iter().map(|row| row.long).collect();
    for home in [toolkit("12.6"), newest_toolkit()] {
        let nvcc = || Command::new(home.join("bin/nvcc"));
        for line in nvcc().arg("--help").ok().stdout.lines().filter_map(|line| line.strip_prefix("--")) {
            let long = line.split(' ').next().unwrap();
            let row = Row::named(long).unwrap_or_else(|| panic!("the table lacks --{line}"));
            let short = line.rsplit_once("(-").map_or(long, |(_, short)| short.trim_end().trim_end_matches(')'));
            assert_eq!((row.long, row.short), (long, short));
            // The help does not always show a value, so nvcc is also given the option without one.
            let awaits_value = nvcc().arg(format!("--{long}")).ran().stderr.contains("argument expected after");
            let shows_value = line.split_whitespace().nth(1).is_some_and(|word| !word.starts_with(['(', '-']));
            assert_eq!(row.value != ValueForm::NoValue, shows_value || awaits_value, "--{long}");
            unseen.remove(long);
        }
    }
    // `--sanitize` is in CUDA 13.0 and not in 13.5.
    assert_eq!(Vec::from_iter(unseen), ["Xcicc", "Xcudafe", "Xfatbin", "sanitize"]);
}
