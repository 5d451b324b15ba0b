//! The editions of `build.toml`, and how each says what a section is written for.

use super::reader::{Table, Value};
use crate::error::Diagnostic;

/// The backends that a project may name, whether or not cukiln builds for them.
pub(super) const BACKENDS: &[&str] = &["cann", "cpu", "cuda", "metal", "neuron", "rocm", "tpu", "xpu"];

/// `general.edition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edition(u64);

/// What a kernel section is written for, and in what.
#[derive(Clone, Copy)]
pub(super) struct SectionKind {
    pub backend: &'static str,
    pub is_rust: bool,
}

/// The values of `language`.
const LANGUAGES: [(&str, SectionKind); 8] = [
    ("cpp-cpu", SectionKind { backend: "cpu", is_rust: false }),
    ("cpp-cuda", SectionKind { backend: "cuda", is_rust: false }),
    ("cpp-metal", SectionKind { backend: "metal", is_rust: false }),
    ("cpp-rocm", SectionKind { backend: "rocm", is_rust: false }),
    ("cpp-xpu", SectionKind { backend: "xpu", is_rust: false }),
    ("rust-cpu", SectionKind { backend: "cpu", is_rust: true }),
    ("rust-cuda-oxide", SectionKind { backend: "cuda", is_rust: true }),
    ("rust-cutile", SectionKind { backend: "cuda", is_rust: true }),
];

impl Edition {
    const OLDEST: Self = Self(3);
    /// That of a file without the key.
    const UNNAMED: Self = Self(4);
    /// The first in which a section has a `language` in place of a `backend`.
    pub const SIXTH: Self = Self(6);
    const NEWEST: Self = Self::SIXTH;

    /// An edition that cukiln does not know is reported, and the rest is read as the nearest that it does.
    pub fn read(value: Option<Value>) -> Self {
        let Some(value) = value else { return Self::UNNAMED };
        let parse = |text: &str| text.trim().parse().map_err(|_| format!("`{text}` is not an edition, like `6`"));
        let Some(edition) = value.convert(parse).map(Self) else { return Self::UNNAMED };
        let known = format!("editions {} to {}", Self::OLDEST.0, Self::NEWEST.0);
        if edition > Self::NEWEST {
            let message = format!("edition {} is newer than this cukiln, which reads {known}", edition.0);
            value.report(Diagnostic::new(message).help("update cukiln"));
        } else if edition < Self::OLDEST {
            let message = format!("edition {} is too old: cukiln reads {known}", edition.0);
            value.report(Diagnostic::new(message).help("run `kernel-builder update-build`"));
        }
        edition.clamp(Self::OLDEST, Self::NEWEST)
    }

    /// Reads a section's `language` or `backend`, whichever this edition has.
    pub fn section_kind(self, section: &Table) -> Option<SectionKind> {
        if self >= Self::SIXTH { read_language(section) } else { read_backend(section) }
    }
}

fn language(value: &Value) -> Option<SectionKind> {
    let name = value.choice("language", &LANGUAGES.map(|(name, _)| name))?;
    LANGUAGES.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind)
}

fn backend(value: &Value) -> Option<SectionKind> {
    Some(SectionKind { backend: value.choice("backend", BACKENDS)?, is_rust: false })
}

fn read_language(section: &Table) -> Option<SectionKind> {
    let Some(older) = section.get("backend") else { return language(&section.require("language", "\"cpp-cuda\"")?) };
    section.get("language");
    let kind = backend(&older)?;
    let help = format!("write `language = \"cpp-{}\"` in its place", kind.backend);
    older.report(Diagnostic::new("from edition 6, a section has no `backend`").help(help));
    Some(kind)
}

fn read_backend(section: &Table) -> Option<SectionKind> {
    let Some(newer) = section.get("language") else { return backend(&section.require("backend", "\"cuda\"")?) };
    section.get("backend");
    newer.report(Diagnostic::new("`language` is a key of edition 6").help("write `edition = 6` in `[general]`"));
    language(&newer)
}
