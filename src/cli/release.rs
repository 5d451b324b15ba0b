//! `cukiln wheel`, `sdist`, `merge`, `nix` and `report`.

use serde_json::json;

use super::terminal::{print, table};
use super::{Context, args};
use crate::config::Project;
use crate::engine::Options;
use crate::error::Result;
use crate::nix;
use crate::package::{Built, Packed, WheelOptions, manifest_of_build, report};
use crate::plan::Request;
use crate::release::{self, WheelSource};
use crate::util::{bytes, count, join, rewrite};

fn wheel_options(packing: args::Packing, strict: bool) -> WheelOptions {
    WheelOptions {
        bundle: packing.bundle,
        all_pythons: packing.all_pythons,
        index: packing.index,
        index_out: packing.index_out,
        version: packing.version,
        allow_non_release: packing.allow_non_release,
        strict,
    }
}

fn packed_text(packed: &Packed) -> String {
    let wheels = packed.wheels.iter().map(|wheel| format!("{:>11}  {}\n", bytes(wheel.bytes), wheel.path.display()));
    wheels.chain(packed.indexes.iter().map(|folder| format!("{:>11}  {}\n", "index", folder.display()))).collect()
}

pub(super) async fn wheel(arguments: args::Wheel, context: &Context) -> Result<()> {
    let project = arguments.matrix.project()?;
    let packing = wheel_options(arguments.packing, arguments.matrix.strict);
    let source = match arguments.from {
        Some(path) => WheelSource::EarlierBuild(path, arguments.matrix.request()),
        None => WheelSource::NewBuild(Box::new(super::build::options(&arguments.matrix, &arguments.work, context)?)),
    };
    let out = arguments.out.unwrap_or(arguments.matrix.dir.join("dist"));
    let packed = release::make_wheels(&project, source, &out, packing, &context.processes, &context.events).await?;
    context.report(&packed, || packed_text(&packed))
}

pub(super) fn sdist(arguments: args::Sdist, context: &Context) -> Result<()> {
    let out = arguments.out.unwrap_or(arguments.dir.join("dist"));
    let path = release::write_sdist(
        &Project::load(&arguments.dir, None)?,
        arguments.builder.parse()?.as_ref(),
        &out,
        &context.events,
    )?;
    context.report(&json!({"path": path.to_string_lossy()}), || format!("{}\n", path.display()))
}

pub(super) fn merge(arguments: args::Merge, context: &Context) -> Result<()> {
    let packing = wheel_options(arguments.packing, arguments.strict);
    let request = Request { variants: arguments.variant, ..Request::default() };
    let jobs = arguments.folders.iter().map(|path| Built::open(path)).collect::<Result<Vec<_>>>()?;
    let (variants, packed) = if packing.bundle || packing.index {
        let project =
            Project::load_with_config(&arguments.project, arguments.variants.as_deref(), arguments.config.as_deref())?;
        let dist = arguments.dist.unwrap_or(arguments.project.join("dist"));
        release::merge_and_pack(&project, &jobs, &arguments.out, &dist, &request, &packing, &context.events)?
    } else {
        (release::merge(&jobs, &arguments.out, &packing)?, Packed::default())
    };
    let text = || {
        let folders = variants.iter().map(|name| arguments.out.join(name.as_str()).display().to_string());
        format!("{}\n{}", join(folders, "\n"), packed_text(&packed))
    };
    context.report(&json!({"variants": variants, "wheels": packed.wheels, "indexes": packed.indexes}), text)
}

pub(super) async fn nix(arguments: args::Nix, context: &Context) -> Result<()> {
    let options =
        Options { request: arguments.matrix.request(), access: arguments.matrix.access(), ..Options::default() };
    let project = arguments.matrix.project()?;
    let paths = nix::write_nix(project, &options, &arguments.out, &context.processes, &context.events).await?;
    context.report(&paths, || {
        let rows: Vec<_> = paths.attributes.keys().map(|name| vec![name.clone()]).collect();
        let attributes = table(2, &rows);
        format!(
            "Wrote {} with these attributes:\n{attributes}Build them with `nix-build {} -A all`.\n",
            count(paths.derivations.len(), "derivation"),
            arguments.out.display()
        )
    })
}

pub(super) fn report(arguments: args::Report, context: &Context) -> Result<()> {
    let manifest = manifest_of_build(&arguments.path)?;
    let text = if arguments.markdown { report::markdown(&manifest)? } else { report::html(&manifest)? };
    match arguments.out {
        Some(out) => {
            // /dev/stdout may be a link to a file that the shell holds open, which must not be replaced.
            if out.is_symlink() {
                fs_err::write(&out, text)?
            } else {
                rewrite(&out, text)?
            }
            context.report(&json!({"file": out.to_string_lossy()}), || format!("{}\n", out.display()))
        }
        None if context.json => context.report(&json!({"markdown": text}), String::new),
        None => print(&text),
    }
}
