//! All that cukiln knows of nvcc's options, and of those of gcc's that meet them.

mod architectures;
mod flag;
mod joined_flags;
mod named_files;
mod options_file;
mod table;

pub(crate) use architectures::{gencodes, images_of, lto_gencodes, names_lto_ir};
pub(crate) use flag::{Dialect, NvccFlag, awaits_value};
pub(crate) use joined_flags::{Fate, fate_in_gcc, fate_in_nvcc, is_long_option_of_gcc};
pub(crate) use named_files::NamedFiles;
pub(crate) use options_file::{expand_options_files, read_options_file, split_options};
pub(crate) use table::{NvccOption, Product, Tool};
