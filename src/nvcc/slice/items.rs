//! What the slicer knows of each declaration: what it declares, and what would make it matter.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lex::word::{CLOSE_BRACE, SCOPE};
use super::lex::{Name, Token};

/// Stands for the global namespace.
pub(super) const GLOBAL_SCOPE: Name = SCOPE;
/// A name that is never used, for an item that declares nothing.
pub(super) const NEVER: Name = CLOSE_BRACE;

/// A type's name, and the namespace that it was qualified with.
#[derive(Clone, Copy)]
pub(super) struct TypeName {
    pub name: Name,
    pub qualifier: Option<Name>,
}

/// What a declaration is, as far as reachability cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum What {
    Class,
    Alias,
    Function,
    Kernel,
    #[default]
    Other,
}

/// A declaration at namespace level, or a member function.
#[derive(Default)]
pub(super) struct Item {
    pub tokens: Range<usize>,
    /// The byte where it begins, with any pragma that binds to it.
    pub from: u32,
    /// The class at namespace level that it is a member of.
    pub class: Option<usize>,
    pub what: What,
    /// The namespaces around it, outermost first, without inline ones.
    pub namespaces: Vec<Name>,
    /// The token that gives a function its name.
    pub declared_at: Option<usize>,
    /// It matters once any of these is used, or always if there are none…
    pub names: Vec<Name>,
    /// …and the classes that it is defined outside of…
    pub owners: Vec<Name>,
    /// …and all of these that are classes, since no call or instantiation could choose it without them.
    pub types: Vec<TypeName>,
    /// The same, for classes that a conversion could produce if they allow one.
    pub operands: Vec<TypeName>,
    /// For an alias of `Template<Class>` or of `Class::Template<T>`, those classes.
    pub built_on: Vec<TypeName>,
    /// For an `operator""`, the suffix that calls it.
    pub suffix: Option<Name>,
    /// For a class: whether a value of another type can turn into it unasked.
    pub converts: bool,
    /// For a class: whether this is its definition.
    pub defines: bool,
    /// Its parameters, enumerators, member aliases and member functions, which hide outer names from the given token on.
    pub aliases: Vec<(Name, usize)>,
    /// A function's parameters. If it has no body, a pointer or a reference there needs no class to be defined.
    pub bare_parameters: Range<usize>,
    pub root: bool,
    pub is_template: bool,
    pub own: bool,
    /// It is always written out, but what it mentions counts only once it matters.
    pub implicit: bool,
    /// The body that may go, and what stands in for it.
    pub body: Option<(Range<usize>, &'static str)>,
    pub kept: bool,
    /// Whether it is an alias that kept code has so far used only behind a pointer or a reference.
    pub shallow: bool,
}

/// One pass of a file, cut into items.
pub(super) struct Unit {
    pub tokens: Vec<Token>,
    pub items: Vec<Item>,
    /// For each class that is defined, the token of its first declaration that is no definition.
    pub announced_at: FxHashMap<Name, Option<usize>>,
    pub namespaces: FxHashSet<Name>,
    /// Pairs of namespaces where a search of the first goes on to the second.
    pub detours: Vec<(Name, Name)>,
}

impl Item {
    /// The namespace that it is declared in.
    pub fn home(&self) -> Name {
        self.namespaces.last().copied().unwrap_or(GLOBAL_SCOPE)
    }
}
