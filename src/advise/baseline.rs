//! Compiles a project as it stands, and reads what each object holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use object::{Object, ObjectSymbol};

use super::workbench::{Compile, Edits, Workbench};
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::fatbin::{Depth, Image, Module, read_bytes};
use crate::run::NodeContext;

/// What one compile took and gave.
pub(super) struct Built {
    pub compile: Arc<Compile>,
    /// What its steps took together when they ran.
    pub seconds: f32,
    pub modules: Vec<Module>,
    /// The global symbols that no other object may define too.
    pub definitions: BTreeSet<String>,
    /// The symbols that it needs from elsewhere.
    pub references: BTreeSet<String>,
}

impl Built {
    pub async fn of(context: &NodeContext, compile: Arc<Compile>) -> Result<Self> {
        let compiled = compile.run(context).await?;
        let bytes = context.cache().bytes(compiled.object)?;
        let unreadable = |why| Diagnostic::new(format!("cannot read the object of {}: {why}", compile.source)).failed();
        let modules = read_bytes(&bytes, Depth::Kernels).map_err(unreadable)?;
        let (mut definitions, mut references) = (BTreeSet::new(), BTreeSet::new());
        // A call may ask for PTX or a fatbin, which has no symbols of the host's.
        if let Ok(object) = object::File::parse(&*bytes) {
            for symbol in object.symbols().filter(|symbol| symbol.is_global() && !symbol.is_weak()) {
                let is_unique =
                    matches!(symbol.flags(), object::SymbolFlags::Elf { st_info, .. } if is_unique(st_info));
                let names = if symbol.is_undefined() { &mut references } else { &mut definitions };
                names.extend(symbol.name().ok().filter(|_| !is_unique).map(String::from));
            }
        }
        Ok(Self { seconds: compiled.provenance.seconds(), compile, modules, definitions, references })
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.modules.iter().flat_map(|module| &module.images)
    }
}

/// Whether a symbol is one that gcc gives each object with the same inline variable, in place of a weak one.
fn is_unique(info: object::elf::SymbolInfo) -> bool {
    info.st_bind() == object::elf::STB_GNU_UNIQUE
}

/// `may_fail` lets a compiler's refusal pass with a note.
async fn build(context: NodeContext, compile: Arc<Compile>, may_fail: bool) -> Result<Option<Arc<Built>>> {
    match Built::of(&context, compile.clone()).await {
        Err(error) if may_fail && error.is_refusal() => {
            let source = &compile.source;
            context.tell(Event::Note(format!("{source} is left out, since it no longer compiles after its build")));
            Ok(None)
        }
        built => built.map(|built| Some(Arc::new(built))),
    }
}

/// Does every compile. Those of one variant follow each other in the result.
pub(super) async fn take(bench: &Workbench<'_>) -> Result<Vec<Arc<Built>>> {
    let jobs: Vec<_> = bench.compiles.iter().map(|compile| (compile.clone(), bench.is_wrapped())).collect();
    Ok(bench.run(&Edits::new(), &jobs, build).await?.iter().filter_map(|built| (**built).clone()).collect())
}
