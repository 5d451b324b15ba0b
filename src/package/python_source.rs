//! What a Python file declares at its top level and what it imports, read without running it.

use std::ops::Range;
use std::path::Path;

use tree_sitter::{Node, Parser, Tree};

use crate::error::Result;
use crate::util::if_present;

/// The parts of a full name that an import statement needs, and the place of that statement.
pub(super) type Import = (Vec<String>, Range<usize>);

/// A parsed file. The parser passes over what is not valid.
pub(super) struct PythonSource {
    bytes: Vec<u8>,
    tree: Tree,
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

fn covers_import_error(exceptions: &str) -> bool {
    ["ImportError", "ModuleNotFoundError", "Exception"].iter().any(|name| exceptions.contains(name))
}

impl PythonSource {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        Ok(if_present(fs_err::read(path))?.and_then(Self::parse))
    }

    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_python::LANGUAGE.into()).ok()?;
        Some(Self { tree: parser.parse(&bytes, None)?, bytes })
    }

    fn text(&self, node: Node) -> String {
        String::from_utf8_lossy(&self.bytes[node.byte_range()]).into_owned()
    }

    /// The values that its top-level statements assign to a name.
    fn values_of(&self, name: &str) -> Vec<Node<'_>> {
        let statements = children(self.tree.root_node()).into_iter();
        let assignments =
            statements.filter_map(|statement| statement.named_child(0)).filter(|node| node.kind() == "assignment");
        let to_name =
            assignments.filter(|node| node.child_by_field_name("left").is_some_and(|left| self.text(left) == name));
        to_name.filter_map(|assignment| assignment.child_by_field_name("right")).collect()
    }

    /// What a string literal holds, if nothing is put into it.
    fn plain_string(&self, node: Node) -> Option<String> {
        match children(node)[..] {
            [_start, content, _end] if content.kind() == "string_content" => Some(self.text(content)),
            _ => None,
        }
    }

    /// The names that it offers by `__all__`.
    pub fn all(&self) -> Vec<String> {
        let names = |list| children(list).into_iter().filter_map(|item| self.plain_string(item)).collect::<Vec<_>>();
        self.values_of("__all__").into_iter().map(names).find(|names| !names.is_empty()).unwrap_or_default()
    }

    pub fn version(&self) -> Option<String> {
        self.plain_string(self.values_of("__version__").pop()?)
    }

    /// The parts of a name such as `a.b`, of one with an alias, or of one such as `..a` in a file of `package`.
    fn name_parts(&self, node: Node, package: &[String]) -> Vec<String> {
        let text = self.text(node.child_by_field_name("name").unwrap_or(node));
        let name = text.trim_start_matches('.');
        let above = match text.len() - name.len() {
            0 => &[],
            dots => &package[..package.len().saturating_sub(dots - 1)],
        };
        let parts = name.split('.').map(str::trim).filter(|part| !part.is_empty()).map(String::from);
        above.iter().cloned().chain(parts).collect()
    }

    /// Whether a `try` statement goes on after an import has failed.
    fn catches_import_error(&self, statement: Node) -> bool {
        children(statement).into_iter().filter(|clause| clause.kind() == "except_clause").any(|clause| {
            let parts = children(clause);
            let Some((handler, caught)) = parts.split_last() else { return false };
            let caught: String =
                caught.iter().filter(|part| part.kind() != "comment").map(|part| self.text(*part)).collect();
            let raises = children(*handler).iter().any(|statement| statement.kind() == "raise_statement");
            (covers_import_error(&caught) || caught.is_empty()) && !raises
        })
    }

    /// Whether a `with` statement does, by `contextlib.suppress`.
    fn suppresses_import_error(&self, statement: Node) -> bool {
        let clause = statement.named_child(0).map(|clause| self.text(clause)).unwrap_or_default();
        clause.split_once("suppress(").is_some_and(|(_, caught)| covers_import_error(caught))
    }

    /// Its import statements in their order, but for those in the body of a statement that `is_skipped`.
    fn import_statements(&self, is_skipped: impl Fn(Node) -> bool) -> Vec<Node<'_>> {
        let mut statements = Vec::new();
        let mut unvisited = vec![self.tree.root_node()];
        while let Some(node) = unvisited.pop() {
            if ["import_statement", "import_from_statement"].contains(&node.kind()) {
                statements.push(node);
                continue;
            }
            let skipped = node.child_by_field_name("body").filter(|_| is_skipped(node));
            unvisited.extend(children(node).into_iter().rev().filter(|child| Some(*child) != skipped));
        }
        statements
    }

    /// What its import statements name. `package` holds the file.
    pub fn imports(&self, package: &[String]) -> Vec<Import> {
        self.imports_outside(package, |_| false)
    }

    /// Those of them whose failure the file does not catch.
    pub fn required_imports(&self, package: &[String]) -> Vec<Import> {
        let is_guarded = |node: Node| match node.kind() {
            "try_statement" => self.catches_import_error(node),
            "with_statement" => self.suppresses_import_error(node),
            _ => false,
        };
        self.imports_outside(package, is_guarded)
    }

    fn imports_outside(&self, package: &[String], is_skipped: impl Fn(Node) -> bool) -> Vec<Import> {
        let mut imports = Vec::new();
        for node in self.import_statements(is_skipped) {
            let module = node.child_by_field_name("module_name").map(|module| self.name_parts(module, package));
            let module = module.unwrap_or_default();
            for name in node.children_by_field_name("name", &mut node.walk()) {
                imports.push(([module.clone(), self.name_parts(name, package)].concat(), node.byte_range()));
            }
            imports.push((module, node.byte_range()));
        }
        imports
    }

    /// The place of its first statement that imports a top-level package by its absolute name.
    pub fn absolute_import_of(&self, package: &str) -> Option<Range<usize>> {
        let is_package = |name: Node| {
            name.kind() != "relative_import" && self.name_parts(name, &[]).first().is_some_and(|top| top == package)
        };
        let imports_it = |statement: &Node| match statement.child_by_field_name("module_name") {
            Some(module) => is_package(module),
            None => statement.children_by_field_name("name", &mut statement.walk()).any(is_package),
        };
        self.import_statements(|_| false).into_iter().find(imports_it).map(|statement| statement.byte_range())
    }

    /// Whether it calls a function or a method of this name.
    pub fn calls(&self, name: &str) -> bool {
        let mut unvisited = vec![self.tree.root_node()];
        while let Some(node) = unvisited.pop() {
            let called = node.child_by_field_name("function").filter(|_| node.kind() == "call");
            if called.is_some_and(|called| self.text(called.child_by_field_name("attribute").unwrap_or(called)) == name)
            {
                return true;
            }
            unvisited.extend(children(node));
        }
        false
    }

    pub fn classes(&self) -> Vec<String> {
        let statements = children(self.tree.root_node()).into_iter();
        // A decorated class is the `definition` of its statement.
        let definitions = statements.map(|statement| statement.child_by_field_name("definition").unwrap_or(statement));
        let classes = definitions.filter(|definition| definition.kind() == "class_definition");
        classes.filter_map(|class| Some(self.text(class.child_by_field_name("name")?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::PythonSource;

    #[test]
    fn imports_get_their_full_names_unless_their_failure_is_caught() {
        let text = "import a.b as c, d\nfrom . import e\ndef f():\n from ..g import (h as i)\nfrom .j import *\n\
            try:\n import optional\nexcept (OSError, ImportError):\n import k\n\
            with contextlib.suppress(ImportError):\n import suppressed\n\
            try:\n import l\nexcept ImportError as error:\n raise SystemExit from error\n'import quoted'\n";
        let imports = PythonSource::parse(text.into()).unwrap().required_imports(&["top".into(), "sub".into()]);
        let names: Vec<_> = imports.iter().map(|(parts, _)| parts.join(".")).filter(|name| !name.is_empty()).collect();
        assert_eq!(names.join(" "), "a.b d top.sub.e top.sub top.g.h top.g top.sub.j k l");
    }

    #[test]
    fn only_the_top_level_counts() {
        let text = "\u{feff}\"\"\"\r\n__all__ = ['quoted']\r\nclass Quoted: pass\r\n\"\"\"\r\n\
            __all__: list = [\r\n  'a',  # \"b\"\r\n  \"c\", name,\r\n]\r\n\
            @decorated\r\nclass One(Base):\r\n  class Inner: pass\r\ndef f(): pass\r\nclass Two: pass\r\n";
        let source = PythonSource::parse(text.into()).unwrap();
        assert_eq!(source.all(), ["a", "c"]);
        assert_eq!(source.classes(), ["One", "Two"]);
    }
}
