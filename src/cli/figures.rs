//! A kernel's registers, spills, stack and shared memory, as the commands print them.

use crate::fatbin::Resources;

/// What each of a kernel's [`figures`] is called.
pub(super) const FIGURE_NAMES: [&str; 4] = ["registers", "spills", "stack", "shared"];

/// A kernel's figures, with sizes in bytes. Spills are the stores and then the loads, as in `92/96`.
pub(super) fn figures(resources: &Resources) -> [String; 4] {
    let spills = resources.spills.map(|spills| match spills.bytes() {
        0 => "0".to_owned(),
        _ => format!("{}/{}", spills.store_bytes, spills.load_bytes),
    });
    let numbers = [resources.registers.map(u64::from), resources.stack_bytes, resources.static_shared_bytes];
    let [registers, stack, shared] = numbers.map(|number| number.map(|number| number.to_string()));
    [registers, spills, stack, shared].map(|figure| figure.unwrap_or_else(|| "unknown".to_owned()))
}

/// The figures of a kernel in the second of two builds. One that was another in the first comes after that and an arrow.
pub(super) fn changed_figures(before: Option<&Resources>, after: &Resources, arrow: &str) -> [String; 4] {
    let mut cells = figures(after);
    for (cell, old) in cells.iter_mut().zip(before.into_iter().flat_map(figures)) {
        if *cell != old {
            *cell = format!("{old} {arrow} {cell}");
        }
    }
    cells
}
