//! Removes from preprocessed CUDA what the project's own code cannot reach.
//!
//! The text is cut into declarations. The project's own, those of the toolkit's implicit headers, and any that cannot
//! be classified are kept. Another is kept if kept code mentions its name, so all overloads and specializations of a
//! name stay together. For the device pass, plain host functions of the headers also lose their bodies.
//! Nothing moves: each kept token stays at its file, line and column.

mod declaration;
mod items;
mod launchers;
mod lex;
mod reach;
mod signature;
mod walk;

use crate::digest::Digest;
use items::{Item, Unit};
use lex::{Kind, Names};

/// Which of nvcc's front ends will read the slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    Device,
    Host,
}

/// The slice of one text.
pub(super) struct Slice {
    pub text: Vec<u8>,
    /// A hash of the project's own tokens. Passes that share it can share a witness.
    pub own_text: Digest,
    /// Counted in tokens.
    pub kept: usize,
    pub removed: usize,
}

/// Changes whenever the slicer does, so that no cache holds the slices of another.
pub(super) static FINGERPRINT: std::sync::LazyLock<Digest> = std::sync::LazyLock::new(|| {
    Digest::of_parts([
        include_str!("mod.rs"),
        include_str!("lex.rs"),
        include_str!("items.rs"),
        include_str!("declaration.rs"),
        include_str!("launchers.rs"),
        include_str!("reach.rs"),
        include_str!("signature.rs"),
        include_str!("walk.rs"),
    ])
});

/// Slices the passes of one file together: a name that any of them reaches is kept in all.
///
/// `None` if a text is not well enough formed to be cut.
pub(super) fn slice(texts: &[&[u8]], pass: Pass) -> Option<Vec<Slice>> {
    let mut names = Names::new();
    let mut units =
        texts.iter().map(|text| Unit::parse(lex::lex(text, &mut names)?, pass)).collect::<Option<Vec<_>>>()?;
    units.iter_mut().for_each(launchers::keep);
    reach::mark(&mut units, names.len());
    Some(units.iter().zip(texts).map(|(unit, text)| write(unit, text)).collect())
}

/// Stands in for removed text: its line breaks, its line markers, and the pragmas whose effect outlasts it.
fn blank(removed: &[u8], starts_line: bool, out: &mut Vec<u8>) {
    let mut lines = removed.split(|byte| *byte == b'\n').enumerate().peekable();
    while let Some((index, line)) = lines.next() {
        let directive = line.trim_ascii_start();
        if (index > 0 || starts_line)
            && directive.starts_with(b"#")
            && matches!(lex::directive_kind(directive), Kind::Marker | Kind::Lasting)
        {
            out.extend(line);
        } else if lines.peek().is_none() {
            out.extend(std::iter::repeat_n(b' ', line.len()));
        }
        out.extend(lines.peek().map(|_| b'\n'));
    }
}

fn write(unit: &Unit, text: &[u8]) -> Slice {
    let (mut out, mut copied, mut removed) = (Vec::with_capacity(text.len() / 3), 0, 0);
    let cut = |item: &Item| match &item.body {
        _ if item.implicit => None,
        _ if !item.kept => Some((item.from as usize, item.tokens.clone(), "")),
        Some((body, stand_in)) => Some((unit.tokens[body.start].start as usize, body.clone(), *stand_in)),
        None => None,
    };
    // A class comes before its members, so those of a removed class are skipped here.
    for (from, tokens, stand_in) in unit.items.iter().filter_map(cut) {
        if from >= copied {
            let to = unit.tokens[tokens.end - 1].end as usize;
            out.extend(&text[copied..from]);
            out.extend(stand_in.as_bytes());
            let first_line = text[from..to].iter().take(stand_in.len()).take_while(|byte| **byte != b'\n').count();
            blank(&text[from + first_line..to], text[from] == b'#', &mut out);
            (copied, removed) = (to, removed + tokens.len());
        }
    }
    out.extend(&text[copied..]);
    let own = unit
        .tokens
        .iter()
        .filter(|token| token.origin == lex::Origin::Project)
        .map(|token| &text[token.start as usize..token.end as usize]);
    Slice { text: out, own_text: Digest::of_parts(own), kept: unit.tokens.len() - removed, removed }
}

#[cfg(test)]
mod tests;
