//! Follows a library of a bundle to its fatbins, which lie in a data library that the bundle's variants share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::error::{Diagnostic, Result};

/// How the one symbol of a data library begins. The rest of its name tells it from all other data libraries.
pub(crate) const SYMBOL_PREFIX: &str = "cukiln_device_code_";
/// The folder of a bundle's data libraries, which lies beside those of its variants.
pub(crate) const FOLDER: &str = "_device_code";

/// The file name and soname of the data library that defines a symbol.
pub(crate) fn file_name(symbol: &str) -> String {
    format!("lib{symbol}.so")
}

/// The fatbins that a library takes from a data library.
pub(super) struct References {
    pub symbol: String,
    /// Where each fatbin starts, from that symbol.
    pub offsets: BTreeSet<u64>,
}

impl References {
    /// Reads a library's relocations. The result is `None` for any file that uses no data library.
    pub fn of(library: &[u8]) -> Option<Self> {
        let file = object::File::parse(library).ok()?;
        let symbols = file.dynamic_symbol_table()?;
        let is_shared = |name: &str| name.starts_with(SYMBOL_PREFIX) && !name.contains('/');
        let symbol = symbols.symbols().find(|symbol| symbol.is_undefined() && symbol.name().is_ok_and(is_shared))?;
        let relocations = file.dynamic_relocations()?.map(|(_, relocation)| relocation);
        let own = relocations.filter(|relocation| relocation.target() == RelocationTarget::Symbol(symbol.index()));
        let offsets = own.map(|relocation| relocation.addend() as u64).collect();
        Some(Self { symbol: symbol.name().ok()?.to_owned(), offsets })
    }

    /// Finds the data library, from the path of the library that uses it.
    pub fn locate(&self, library: &Path) -> Result<PathBuf> {
        let name = format!("{FOLDER}/{}", file_name(&self.symbol));
        let found =
            std::path::absolute(library)?.ancestors().map(|folder| folder.join(&name)).find(|path| path.is_file());
        found.ok_or_else(|| {
            let message =
                format!("the device code of `{}` is in `{name}` of its bundle, which is missing", library.display());
            Diagnostic::new(message).help("name the whole wheel, or the library where that is installed").input()
        })
    }
}
