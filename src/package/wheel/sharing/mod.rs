//! Lets the variants of a bundle share their device code, and the libraries that they bring along.

mod data_library;
mod device_code;
mod files;
mod search_path;
mod thinning;

pub(super) use device_code::share_device_code;
pub(super) use files::Files;
pub(super) use search_path::redirect_all;
