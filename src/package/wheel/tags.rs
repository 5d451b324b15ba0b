//! The tags that say which Pythons and systems a wheel is for.

use std::collections::BTreeSet;
use std::fmt;

use crate::manifest::Variant;
use crate::util::join;

/// A wheel is for each Python tag with each ABI tag. No interpreter takes a pair from two different versions.
pub(super) struct Tags {
    pythons: BTreeSet<String>,
    abis: BTreeSet<String>,
    platform: String,
}

impl Tags {
    /// The tags of some variants of one system. `platform` is the platform tag without the processor.
    pub fn of(variants: &[&Variant], platform: &str) -> Self {
        let system = variants[0].identity.system;
        let pair = |variant: &&Variant| match (system, variant.identity.python) {
            (None, _) => ("py3".to_owned(), "none".to_owned()),
            (_, None) => ("cp39".to_owned(), "abi3".to_owned()),
            (_, Some(python)) => python.wheel_tags(),
        };
        let (pythons, abis) = variants.iter().map(pair).unzip();
        let platform = system.map_or("any".to_owned(), |system| format!("{platform}_{}", system.machine()));
        Self { pythons, abis, platform }
    }

    /// The lines of the `WHEEL` file, which has one for each combination.
    pub fn lines(&self) -> String {
        let of_python = |python| self.abis.iter().map(move |abi| format!("Tag: {python}-{abi}-{}\n", self.platform));
        self.pythons.iter().flat_map(of_python).collect()
    }
}

/// As the wheel's file name has them.
impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", join(&self.pythons, "."), join(&self.abis, "."), self.platform)
    }
}
