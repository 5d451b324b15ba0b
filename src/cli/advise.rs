//! `cukiln advise`.

use std::path::Path;

use super::build::options;
use super::terminal::{duration, heading, table};
use super::{Context, args};
use crate::advise::{
    self, Advice, DuplicatedKernel, Finding, KeptIncludes, LargeTemplate, LighterIncludes, PATCH_HEADING, SpareImage,
    WhySpare,
};
use crate::error::{Diagnostic, Result};
use crate::util::{bytes, count, join, rewrite};

/// Beyond this many, files and variants are counted and not named.
const MOST_NAMED: usize = 3;
/// How many findings the text shows of each kind. The JSON has all.
const MOST_SHOWN: usize = 20;

fn some<T: std::fmt::Display>(items: impl ExactSizeIterator<Item = T>, noun: &str) -> String {
    if items.len() > MOST_NAMED { count(items.len(), noun) } else { join(items, ", ") }
}

fn includes_text(found: &LighterIncludes) -> [String; 2] {
    let (removed, added) = (found.removed.join(", "), found.added.join(", "));
    let change = if added.is_empty() { format!("drop {removed}") } else { format!("{added} in place of {removed}") };
    let (before, after) = (duration(found.seconds_before), duration(found.seconds_after));
    let mut text = format!("{}: {change}. It then takes {after}, not {before}.", found.source);
    if found.frees_from_python {
        text += " It no longer reads Python.h, so all Pythons share it.";
    }
    text.extend(found.limit.as_ref().map(|limit| format!(" It cannot go lighter: {limit}.")));
    [duration(found.seconds.max(0.0)), text]
}

fn image_text(found: &SpareImage, variants: usize) -> [String; 2] {
    let why = match found.why {
        WhySpare::OtherSystem => "runs on no GPU of an x86_64 machine".to_owned(),
        WhySpare::AddsNoGpu => {
            format!("adds no GPU, since {} runs in its place, though perhaps slower", join(&found.served_by, " or "))
        }
    };
    let mut text = format!("{} {} of {} {why}.", found.image, found.arch, some(found.sources.iter(), "source"));
    if !found.needed_by.is_empty() {
        text += &format!(" Keep it for {}.", some(found.needed_by.iter(), "other source"));
    }
    if found.variants.len() < variants {
        text += &format!(" That is so in {}.", some(found.variants.iter(), "variant"));
    }
    [join(found.seconds.map(duration).into_iter().chain([bytes(found.bytes)]), ", "), text]
}

fn duplicate_text(found: &DuplicatedKernel) -> [String; 2] {
    let (sources, instances) = (some(found.sources.iter(), "source"), count(found.instances, "instance"));
    let text =
        format!("{} ({instances}) is compiled in each of {sources}. One source could launch it for all.", found.name);
    [bytes(found.bytes), text]
}

fn template_text(found: &LargeTemplate) -> Vec<String> {
    let (instances, sources) = (count(found.instances, "instance"), some(found.sources.iter(), "source"));
    vec![
        bytes(found.bytes),
        format!("{:.0}%", found.share * 100.0),
        format!("{}: {instances} in {sources}", found.name),
    ]
}

fn kept_text(KeptIncludes { source, headers, why }: &KeptIncludes) -> Vec<String> {
    vec![format!("{source} keeps {}: {why}.", headers.join(", "))]
}

fn section(title: &str, rows: &[Vec<String>]) -> Option<String> {
    let (shown, rest) = rows.split_at(rows.len().min(MOST_SHOWN));
    let more =
        if rest.is_empty() { String::new() } else { format!("  and {} more, which `--json` lists\n", rest.len()) };
    (!rows.is_empty()).then(|| format!("{}\n{}{more}", heading(title), table(2, shown)))
}

fn text(advice: &Advice, patch: Option<&Path>) -> String {
    let (mut gains, mut templates) = (Vec::new(), Vec::new());
    for finding in &advice.advice {
        match finding {
            Finding::Includes(found) => gains.push(includes_text(found).into()),
            Finding::Image(found) => gains.push(image_text(found, advice.variants.len()).into()),
            Finding::Duplicate(found) => gains.push(duplicate_text(found).into()),
            Finding::Template(found) => templates.push(template_text(found)),
        }
    }
    let nothing = || "cukiln found nothing that would make this build quicker or smaller.\n".to_owned();
    let mut parts = vec![section("What each change would save, in one variant", &gains).unwrap_or_else(nothing)];
    parts.extend(section("Heavy headers that must stay", &Vec::from_iter(advice.kept.iter().map(kept_text))));
    parts.extend(section("The largest kernels, by their SASS before compression", &templates));
    let (files, variants) = (count(advice.patched_files.len(), "file"), count(advice.variants.len(), "variant"));
    let verified = format!("With the lighter headers in {files}, the device code is the same in {variants}.");
    parts.extend(match (patch, advice.patch.is_empty()) {
        (Some(path), true) => Some(format!("No include can be changed, so `{}` is empty.\n", path.display())),
        (Some(path), false) => Some(format!(
            "{verified}\nReview `{}`, and apply it in the project's folder with `git apply` or `patch -p1`.\n",
            path.display()
        )),
        (None, false) => Some(format!("{verified}\n`--patch FILE` writes those changes.\n")),
        (None, true) => None,
    });
    parts.join("\n")
}

/// Refuses a path for the patch before any work is done, if it cannot be written or holds a file of the user's.
fn check_patch_path(path: &Path) -> Result<()> {
    let refusal = |why: &str| {
        let message = format!("cannot write the patch to `{}`: {why}", path.display());
        Err(Diagnostic::new(message).help("name a new file, such as `--patch lighter.patch`").input())
    };
    if path.is_dir() {
        return refusal("it is a folder");
    }
    if !std::path::absolute(path)?.parent().is_some_and(Path::is_dir) {
        return refusal("its folder does not exist");
    }
    let old = if path.is_file() { fs_err::read(path)? } else { Vec::new() };
    if old.is_empty() || old.starts_with(PATCH_HEADING.as_bytes()) {
        Ok(())
    } else {
        refusal("that would replace a file which `cukiln advise` did not write")
    }
}

pub(super) async fn run(arguments: args::Advise, context: &Context) -> Result<()> {
    let (project, patch) = (arguments.matrix.project()?, arguments.patch.as_deref());
    patch.map(check_patch_path).transpose()?;
    let options = options(&arguments.matrix, &arguments.work, context)?;
    let advice = advise::advise(&project, &options, &context.processes, &context.events).await?;
    if let Some(path) = patch {
        rewrite(path, &advice.patch)?;
    }
    context.report(&advice, || text(&advice, patch))
}
