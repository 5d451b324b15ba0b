//! `cukiln inspect` and `check`, which need no project and no CUDA.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::figures::{FIGURE_NAMES, figures};
use super::terminal::{heading, table};
use super::{Context, args, failure};
use crate::capability::{Gpu, Kind, Verdict};
use crate::error::{Diagnostic, Result};
use crate::fatbin::{self, Depth, Image, Module, demangle};
use crate::manifest::{self, Check, Manifest, Subject};
use crate::util::{bytes, count, join, strings};

fn listing_row(code: &str, [registers, spills, stack, shared]: [String; 4], name: &str) -> String {
    format!("  {code:>8} {registers:>9} {spills:>11} {stack:>7} {shared:>7}  {name}\n")
}

/// A row for each kernel of an image. PTX has no figures, since they are decided when it is assembled.
fn kernel_rows(image: &Image) -> String {
    let row = |kernel: &fatbin::Kernel| {
        let cells =
            if image.kind == Kind::Sass { figures(&image.resources(kernel)) } else { ["-"; 4].map(String::from) };
        let hollow = if kernel.hollow { "  [hollow]" } else { "" };
        listing_row(&kernel.bytes.to_string(), cells, &(demangle(&kernel.name) + hollow))
    };
    image.code.iter().map(row).collect()
}

fn file_summary(modules: &[&Module], kernels: bool) -> String {
    let mut by_arch = BTreeMap::<_, Vec<&Image>>::new();
    for module in modules {
        for image in &module.images {
            by_arch.entry((module.relocatable, image.kind, image.arch)).or_default().push(image);
        }
    }
    let mut rows = vec![strings(["kind", "arch", "images", "stored", "unpacked", "PTX ISA"])];
    let mut listing = String::new();
    for ((relocatable, kind, arch), images) in by_arch {
        let sum = |size: fn(&Image) -> u64| bytes(images.iter().map(|image| size(image)).sum());
        let isa = join(images.iter().filter_map(|image| image.ptx_isa).collect::<BTreeSet<_>>(), " ");
        let kind = format!("{kind}{}", if relocatable { " (relocatable)" } else { "" });
        rows.push(vec![
            kind.clone(),
            arch.to_string(),
            images.len().to_string(),
            sum(|image| image.bytes),
            sum(|image| image.unpacked_bytes),
            isa,
        ]);
        if kernels && images.iter().any(|image| matches!(image.kind, Kind::Sass | Kind::Ptx)) {
            let title = heading(format!("{kind} {arch}"));
            let lines: String = images.iter().copied().map(kernel_rows).collect();
            listing += &format!("{title}\n{}{lines}", listing_row("code", FIGURE_NAMES.map(String::from), "kernel"));
        }
    }
    let mut unknown = BTreeMap::<_, Vec<_>>::new();
    for image in modules.iter().flat_map(|module| &module.unknown_images) {
        unknown.entry(image.entry_kind).or_default().push(image.bytes);
    }
    for (kind, sizes) in unknown {
        rows.push(strings([
            &format!("unknown ({kind:#x})"),
            "-",
            &sizes.len().to_string(),
            &bytes(sizes.iter().sum()),
            "-",
        ]));
    }
    table(2, &rows) + &listing
}

/// A kernel with its name demangled. One in a cubin has all of its figures, with null for those that are unknown.
fn kernel_json(image: &Image, kernel: &fatbin::Kernel) -> Result<serde_json::Value> {
    let mut value = serde_json::to_value(kernel)?;
    value["name"] = json!(demangle(&kernel.name));
    if image.kind == Kind::Sass
        && let serde_json::Value::Object(figures) = serde_json::to_value(image.resources(kernel))?
    {
        figures.into_iter().for_each(|(name, figure)| value[name] = figure);
    }
    Ok(value)
}

/// Each image with the module that holds it, and with its code only if `kernels` is set.
fn images_json(modules: &[Module], kernels: bool) -> Result<Vec<serde_json::Value>> {
    let mut images = Vec::new();
    for (index, module) in modules.iter().enumerate() {
        let mut values = Vec::new();
        for image in &module.images {
            let mut value = serde_json::to_value(Image { code: Vec::new(), ..image.clone() })?;
            if kernels {
                value["code"] = image.code.iter().map(|kernel| kernel_json(image, kernel)).collect::<Result<_>>()?;
            }
            values.push(value);
        }
        for image in &module.unknown_images {
            values.push(
                json!({"kind": Kind::Unknown, "arch": null, "entry_kind": image.entry_kind, "bytes": image.bytes}),
            );
        }
        for mut value in values {
            value["file"] = json!(module.file);
            value["module"] = json!(index);
            value["relocatable"] = json!(module.relocatable);
            if !kernels && let Some(fields) = value.as_object_mut() {
                fields.remove("code");
                fields.remove("others");
                fields.remove("properties");
            }
            images.push(value);
        }
    }
    Ok(images)
}

fn images_text(modules: &[Module], arguments: &args::Inspect) -> String {
    if modules.is_empty() {
        return format!("{} holds no device code.\n", arguments.path.display());
    }
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    for module in modules {
        by_file.entry(&module.file).or_default().push(module);
    }
    let mut text = String::new();
    for (file, modules) in by_file {
        let name = if file.is_empty() { arguments.path.display().to_string() } else { file.clone() };
        text += &format!("{}: {}\n", heading(name), count(modules.len(), "module"));
        text += &file_summary(&modules, arguments.kernels);
    }
    text
}

pub(super) fn inspect(arguments: args::Inspect, context: &Context) -> Result<()> {
    let depth = if arguments.kernels || context.json { Depth::Kernels } else { Depth::Headers };
    let is_manifest = arguments.path.is_file() && Manifest::is_at(&arguments.path);
    let modules = if is_manifest {
        Manifest::read(&arguments.path)?.modules()
    } else {
        fatbin::read_path(&arguments.path, depth)?
    };
    let images = if context.json { images_json(&modules, arguments.kernels)? } else { Vec::new() };
    context.report(&json!({"images": images}), || images_text(&modules, &arguments))
}

fn verdict(check: &Check) -> String {
    let style = console::style(check.verdict);
    match check.verdict {
        Verdict::Native => style.green(),
        Verdict::None if check.required => style.red(),
        Verdict::None => style.dim(),
        _ => style.yellow(),
    }
    .to_string()
}

fn verdicts(checks: &[Check]) -> String {
    let row = |check: &Check| {
        let excused = check.verdict <= Verdict::Unknown && !check.required;
        let reason = format!("{}{}", check.reason, if excused { " (not required)" } else { "" });
        check.section.clone().into_iter().chain([check.gpu.describe(), verdict(check), reason]).collect()
    };
    table(2, &checks.iter().map(row).collect::<Vec<_>>())
}

/// A row for each GPU and a column for each section.
fn coverage(checks: &[Check]) -> String {
    let sections: Vec<_> = checks.chunk_by(|a, b| a.section == b.section).collect();
    let mut header = vec!["GPU".to_owned()];
    header.extend(sections.iter().map(|column| column[0].section.clone().unwrap_or("verdict".to_owned())));
    let cell = |check: &Check| match check.modules.values().sum::<usize>() {
        all if check.modules.len() > 1 => format!("{} ({} of {all})", verdict(check), check.modules[&check.verdict]),
        _ => verdict(check),
    };
    let mut rows = vec![header];
    for (index, check) in sections[0].iter().enumerate() {
        let mut row = vec![check.gpu.describe()];
        row.extend(sections.iter().map(|column| cell(&column[index])));
        rows.push(row);
    }
    table(2, &rows)
}

pub(super) fn check(arguments: args::Check, context: &Context) -> Result<()> {
    let asked = !arguments.gpu.is_empty();
    let gpus = if asked { arguments.gpu } else { Gpu::known() };
    let subject = Subject::read(&arguments.path)?;
    let checks = manifest::check(&subject, &gpus, arguments.driver, &arguments.section)?;
    let variant = |checks: &[Check]| {
        let title = heading(checks[0].variant.as_deref().unwrap_or_default());
        let body = if asked { verdicts(checks) } else { coverage(checks) };
        format!("{title}\n{body}")
    };
    context.report(&json!({"results": checks}), || {
        checks.chunk_by(|a, b| a.variant == b.variant).map(variant).collect()
    })?;
    if checks.is_empty() {
        let message = format!("`{}` holds no device code, so it runs on no GPU", arguments.path.display());
        return Err(Diagnostic::new(message).failed());
    }
    if asked && checks.iter().any(|check| check.verdict <= Verdict::Unknown && check.required) {
        Err(failure())
    } else {
        Ok(())
    }
}
