//! A client of Bazel's Remote Execution API, version 2.

mod action_cache;
mod cas;
mod connection;
mod operation;
mod status;

pub(super) use action_cache::GrpcCache;
pub(super) use cas::{Cas, Compression, Download};
pub(super) use connection::Connection;
pub(super) use operation::Operations;
