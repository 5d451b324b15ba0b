//! The target and the kernels of a PTX text.

use std::collections::BTreeMap;

use super::names::{is_literal, without_module_id};
use super::properties::STRINGS;
use super::{Contents, Kernel};
use crate::capability::{Capability, PtxIsa};
use crate::digest::Digest;

/// The header's directives are looked for in this many lines, comments and empty lines aside.
const HEADER_LINES: usize = 50;
/// The kinds of memory that a variable outside the functions can lie in.
const STATE_SPACES: [&str; 4] = [".global", ".const", ".shared", ".local"];

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| line.split("//").next().unwrap_or(line).trim()).filter(|line| !line.is_empty())
}

/// `None` for text that is no PTX.
pub(super) fn header(text: &str) -> Option<(Capability, PtxIsa)> {
    let value = |directive: &str| {
        lines(text)
            .take(HEADER_LINES)
            .find_map(|line| line.strip_prefix(directive)?.split([' ', ',', '\t']).find(|word| !word.is_empty()))
    };
    let capability = value(".target")?.strip_prefix("sm_")?.parse().ok()?;
    let isa = value(".version")?.parse().ok()?;
    Some((capability, isa))
}

/// A line without its spacing, which a fatbin changes, and without the module id and the function's number in labels.
fn comparable(line: &str) -> String {
    let line = without_module_id(&line.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut parts = line.split("$L__BB");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + "$L" + part.trim_start_matches(|c: char| c.is_ascii_digit()))
}

/// The lines of the function that begins with `first`, up to its closing brace, and where its body starts.
/// `None` for a declaration.
fn definition<'a>(first: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Option<(Vec<String>, usize)> {
    let mut text = Vec::new();
    let mut depth = 0;
    let mut body = None;
    for line in [first].into_iter().chain(rest) {
        depth += line.matches('{').count();
        if body.is_none() && depth > 0 {
            body = Some(text.len());
        }
        if ![".loc\t", ".loc ", "$L__tmp", "$L__func_"].iter().any(|debugging| line.starts_with(debugging)) {
            text.push(comparable(line));
        }
        depth = depth.saturating_sub(line.matches('}').count());
        if depth == 0 && (body.is_some() || line.ends_with(';')) {
            break;
        }
    }
    Some((text, body?))
}

/// Whether a line outside the functions declares a variable.
fn declares_variable(line: &str) -> bool {
    line.starts_with('.') && line.split_whitespace().take(3).any(|word| STATE_SPACES.contains(&word))
}

pub(super) fn contents(text: &str) -> Contents {
    let mut contents = Contents::default();
    let mut lines = lines(text);
    let last_word = |text: &str| without_module_id(text.split_whitespace().last().unwrap_or_default());
    while let Some(line) = lines.next() {
        let is_kernel = line.contains(".entry ");
        if !is_kernel && !line.contains(".func") {
            let declaration = line.split(['=', ';']).next().unwrap_or_default();
            let name = last_word(declaration.split('[').next().unwrap_or_default());
            if is_literal(&name) && declares_variable(line) {
                contents.properties.add(STRINGS, Digest::of(comparable(line)));
            } else if declares_variable(line) {
                contents.properties.add(&name, Digest::of(comparable(declaration)));
            }
            if line.contains('=') && !is_literal(&name) {
                contents.others.insert(name, Digest::of(comparable(line)).short());
            }
            continue;
        }
        let Some((text, body)) = definition(line, &mut lines) else { continue };
        // A function's result stands in parentheses before its name.
        let after_result =
            line.split_once(')').map(|(_, rest)| rest).filter(|rest| !is_kernel && !rest.trim().is_empty());
        let name = last_word(after_result.unwrap_or(line).split('(').next().unwrap_or_default());
        let hash = Digest::of_parts(&text).short();
        if is_kernel {
            let idle = |line: &String| {
                line.starts_with(['.', '{', '}'])
                    || line.ends_with(':')
                    || ["ret;", "trap;", "exit;", "brkpt;"].contains(&line.as_str())
            };
            let bytes = text.iter().skip(body).map(|line| line.len() as u64 + 1).sum();
            let hollow = text.iter().skip(body).all(idle);
            let attributes = BTreeMap::new();
            contents.kernels.push(Kernel {
                name,
                bytes,
                hash,
                registers: None,
                stack_bytes: None,
                spills: None,
                shared_bytes: None,
                hollow,
                attributes,
            });
        } else {
            contents.others.insert(name, hash);
        }
    }
    contents
}
