//! Builds through Nix: the derivations of a plan, what runs inside them, and `build --nix`.

mod drive;
mod expression;
mod generate;
mod job;
mod log;
mod root;
mod source_files;
mod step;
mod store;

pub(crate) use drive::build_with_nix;
pub(crate) use generate::write_nix;
pub(crate) use root::enter_root;
pub(crate) use step::run_step;
