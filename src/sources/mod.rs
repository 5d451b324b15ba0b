//! What a project's build reads: its files, the hash that names them, and the files that its own commands generate.

mod files;
pub(crate) mod generated;
mod hash;
mod reach;
mod stamps;
mod tree;

pub(crate) use files::{files_to_archive, native_files, own_files, unforeseen};
pub(crate) use hash::{HashFile, hash, hash_with, searched_sources_hash};
pub(crate) use reach::{COMMON_INCLUDE, HEADER_EXTENSIONS, Reach, is_foreign};
pub(crate) use stamps::Stamps;
pub(crate) use tree::SourceTree;
