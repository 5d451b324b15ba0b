//! Plans a project, builds it and packs its wheels: `cargo run --example build_wheels -- kernels/fast-ops`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cukiln::build::{Options, build};
use cukiln::config::Project;
use cukiln::package::{WheelOptions, pack};
use cukiln::plan::plan;
use cukiln::{Event, Events};

#[tokio::main]
async fn main() -> cukiln::Result<()> {
    let folder = std::env::args_os().nth(1).map_or(PathBuf::from("."), PathBuf::from);
    let project = Project::load(&folder, None)?;
    let options = Options::default();

    // Without the answers of real toolkits, the plan goes by cukiln's own table.
    for variant in plan(&project, &options.request, &BTreeMap::new())?.variants {
        println!("planned {}", variant.identity.name);
    }

    let events: Events = Arc::new(|event| {
        if let Event::Warning(warning) = event {
            eprintln!("{}", warning.render(true, false));
        }
    });
    let summary = build(project.clone(), &options, &Arc::default(), &events).await?;
    let packed = pack(&project, &summary.out, &summary.built, &folder.join("dist"), &WheelOptions::default())?;
    for wheel in packed.wheels {
        println!("packed {}", wheel.path.display());
    }
    Ok(())
}
