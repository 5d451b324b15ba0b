//! Tables and lists of TOML, laid out as a person would write them.

use toml_edit::{Array, Item, Table, value};

/// A longer list gets a line for each item.
const LONGEST_LINE: usize = 80;

/// A table whose header is written only if it gets keys of its own.
pub(super) fn implicit() -> Item {
    let mut table = Table::new();
    table.set_implicit(true);
    table.into()
}

/// Gives each item of a long list a line of its own.
pub(super) fn spread(array: &mut Array) {
    if array.to_string().len() > LONGEST_LINE {
        array.iter_mut().for_each(|item| item.decor_mut().set_prefix("\n    "));
        array.set_trailing("\n");
        array.set_trailing_comma(true);
    }
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> Item {
    let mut array: Array = items.into_iter().collect();
    spread(&mut array);
    value(array)
}
