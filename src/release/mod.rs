//! Makes what a project publishes or installs: it builds or finds the variants, checks them, and has them packed.

mod build;
mod checks;
mod install;
mod installer;
mod merge;
mod sdist;
mod uv_lock;
mod wheels;

pub(crate) use build::{build, scratch_folder};
pub(crate) use install::{BUILD_ENVIRONMENT, InstallRequest, install_metadata, install_wheel};
pub(crate) use installer::Installer;
pub(crate) use merge::{merge, merge_and_pack};
pub(crate) use sdist::write_sdist;
pub(crate) use wheels::{WheelSource, make_wheels};
