//! How a kernel's registers, spills, stack and shared memory differ between two builds, and whether that is for the worse.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::fatbin::Resources;

/// How a kernel has become dearer. The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Regression {
    /// It spills, and did not.
    StartsToSpill,
    /// It spills more bytes than it did.
    SpillsMore,
    /// It spills, and the first side lacks it or does not tell whether it did.
    Spills,
    /// It takes more registers.
    MoreRegisters,
    /// It takes a larger stack, or more static shared memory.
    MoreMemory,
}

/// The figures of a kernel that changed or was gained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct ResourceChange {
    /// Null for a kernel that was gained.
    pub before: Option<Resources>,
    /// Its figures in the second.
    pub after: Resources,
    /// The gravest way in which it has become dearer, if it has.
    pub regression: Option<Regression>,
}

/// Whether a figure is known on both sides, and is larger on the second.
fn rises<T: Ord>(before: Option<T>, after: Option<T>) -> bool {
    before.zip(after).is_some_and(|(before, after)| after > before)
}

fn regression(before: Option<Resources>, after: Resources) -> Option<Regression> {
    let spilled = |resources: Resources| resources.spills.map(|spills| spills.bytes());
    match before.and_then(spilled) {
        Some(0) if after.has_spills() => return Some(Regression::StartsToSpill),
        None if after.has_spills() => return Some(Regression::Spills),
        old if rises(old, spilled(after)) => return Some(Regression::SpillsMore),
        _ => {}
    }
    let before = before?;
    if rises(before.registers, after.registers) {
        return Some(Regression::MoreRegisters);
    }
    let takes_more_memory =
        rises(before.stack_bytes, after.stack_bytes) || rises(before.static_shared_bytes, after.static_shared_bytes);
    takes_more_memory.then_some(Regression::MoreMemory)
}

impl ResourceChange {
    /// Compares the figures that one name has on each side. It is `None` if the second has none.
    ///
    /// Several modules may define the name. Then the dearest definition that only one side has stands for that side.
    pub(super) fn between(before: Option<&BTreeSet<Resources>>, after: &BTreeSet<Resources>) -> Option<Self> {
        let dearest = |own: &BTreeSet<Resources>, other| own.difference(other).last().or(own.last()).copied();
        let (before, after) = match before {
            Some(before) => (dearest(before, after), dearest(after, before)?),
            None => (None, *after.last()?),
        };
        Some(Self { before, after, regression: regression(before, after) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fatbin::Spills;

    fn kernel(spilled: Option<u64>, registers: u32, stack_bytes: Option<u64>) -> Resources {
        let spills = spilled.map(|bytes| Spills { store_bytes: bytes, load_bytes: bytes });
        Resources { spills, registers: Some(registers), stack_bytes, static_shared_bytes: Some(0) }
    }

    #[test]
    fn only_a_figure_that_both_sides_tell_can_rise() {
        use Regression::*;
        let (plain, spilling, old) =
            (kernel(Some(0), 32, Some(0)), kernel(Some(8), 32, Some(8)), kernel(None, 32, None));
        for (before, after, expected) in [
            (Some(plain), spilling, Some(StartsToSpill)),
            (Some(spilling), kernel(Some(12), 24, Some(16)), Some(SpillsMore)),
            (Some(spilling), kernel(Some(4), 40, Some(8)), Some(MoreRegisters)),
            (Some(plain), kernel(Some(0), 32, Some(64)), Some(MoreMemory)),
            (Some(old), spilling, Some(Spills)),
            (None, spilling, Some(Spills)),
            (Some(old), kernel(Some(0), 32, Some(64)), None),
            (Some(spilling), spilling, None),
            (Some(spilling), old, None),
            (None, plain, None),
        ] {
            assert_eq!(regression(before, after), expected, "{before:?} {after:?}");
        }
    }

    #[test]
    fn an_unchanged_definition_in_another_module_hides_nothing() {
        let side = |registers| BTreeSet::from([kernel(Some(64), 255, Some(64)), kernel(Some(0), registers, Some(0))]);
        let change = ResourceChange::between(Some(&side(32)), &side(40)).unwrap();
        assert_eq!(change.regression, Some(Regression::MoreRegisters));
    }
}
