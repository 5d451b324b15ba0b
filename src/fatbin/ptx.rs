//! The target and the kernels of a PTX text.

use super::Kernel;
use super::names::without_module_id;
use crate::capability::{Capability, PtxIsa};
use crate::digest::Digest;

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| line.split("//").next().unwrap_or(line).trim()).filter(|line| !line.is_empty())
}

/// `None` for text that is no PTX.
pub(super) fn header(text: &str) -> Option<(Capability, PtxIsa)> {
    let value = |directive: &str| {
        lines(text)
            .take(50)
            .find_map(|line| line.strip_prefix(directive)?.split([' ', ',', '\t']).find(|word| !word.is_empty()))
    };
    Some((value(".target")?.strip_prefix("sm_")?.parse().ok()?, value(".version")?.parse().ok()?))
}

/// A line without what depends on the rest of the file: the module id, and the function's number in labels.
fn comparable(line: &str) -> String {
    let line = without_module_id(line);
    let mut parts = line.split("$L__BB");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + "$L" + part.trim_start_matches(|c: char| c.is_ascii_digit()))
}

pub(super) fn kernels(text: &str) -> Vec<Kernel> {
    let (mut kernels, mut lines) = (Vec::new(), lines(text));
    while let Some(line) = lines.next() {
        let Some((_, name)) = line.split_once(".entry ") else { continue };
        let (mut body, mut depth) = (Vec::new(), 0);
        for line in [line].into_iter().chain(lines.by_ref()) {
            depth += line.matches('{').count();
            if depth > 0
                && !line.starts_with(".loc\t")
                && !line.starts_with(".loc ")
                && !line.starts_with("$L__tmp")
                && !line.starts_with("$L__func_")
            {
                body.push(comparable(line));
            }
            depth = depth.saturating_sub(line.matches('}').count());
            if depth == 0 && (!body.is_empty() || line.ends_with(';')) {
                break;
            }
        }
        if !body.is_empty() {
            let idle = |line: &String| {
                line.starts_with(['.', '{', '}'])
                    || line.ends_with(':')
                    || ["ret;", "trap;", "exit;", "brkpt;"].contains(&line.as_str())
            };
            kernels.push(Kernel {
                name: without_module_id(name.split('(').next().unwrap_or(name).trim()),
                bytes: body.iter().map(|line| line.len() as u64 + 1).sum(),
                hash: Digest::of_parts(&body).short(),
                registers: None,
                shared_bytes: None,
                hollow: body.iter().all(idle),
            });
        }
    }
    kernels
}
