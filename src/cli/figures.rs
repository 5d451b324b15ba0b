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
