//! Runs a graph of steps through a scheduler and a content-addressed cache. It knows nothing of CUDA.
//!
//! A node of the [`Graph`] hands each [`Step`] to the [`Runner`]. That looks for the step's result in the action cache,
//! which lies in a store. On a miss it waits for the scheduler, and then gives the step's [`Action`] to an executor.
//! A [`Remote`] cache is asked before that, and a remote executor takes the steps that can travel.
//!
//! A runner lasts for one build, or for one invocation of the launcher. All runners of a process share one [`Pool`].

mod action;
mod action_cache;
mod c_directives;
mod cache;
mod confirmations;
mod context;
mod critical_path;
mod deadline;
mod depfile;
mod directives;
mod executor;
mod failure;
mod fingerprint;
mod folders;
mod graph;
mod has_include;
mod history;
mod include_names;
mod key;
mod lease;
mod limits;
mod locks;
mod lookup;
mod memo;
mod mounts;
mod output;
mod pool;
mod reads;
mod remote;
mod runner;
mod sandbox;
mod scanning;
mod scheduler;
mod search_path;
mod sharing;
mod shipping;
mod short_paths;
mod step;
mod store;
mod tally;
#[cfg(test)]
mod tests;

pub(crate) use action::{Action, Input, LazyDefine, OWN_FOLDER, PROGRAM_PATH, Reads, STDOUT, TEMPORARY};
pub(crate) use c_directives::c_directives;
pub(crate) use cache::Cache;
pub(crate) use context::NodeContext;
pub use critical_path::TimedStep;
pub(crate) use deadline::{UPLOAD_TIME, after_deadline, within_deadline};
pub(crate) use fingerprint::{Stamp, edited};
pub(crate) use graph::{Graph, Node, Results, run_node};
pub(crate) use has_include::Conditions;
pub(crate) use key::Key;
pub(crate) use limits::Limits;
pub(crate) use lookup::Lookup;
pub(crate) use mounts::{Mount, Mounts, TOOLS};
pub(crate) use output::{Output, Provenance};
pub(crate) use pool::Pool;
pub(crate) use remote::Remote;
pub use remote::{RemoteOptions, Transferred};
pub(crate) use runner::{Computation, Runner};
pub(crate) use sandbox::Sandbox;
pub(crate) use scheduler::Permit;
pub(crate) use search_path::{PRINT_SEARCH_PATH, take_search_path};
pub(crate) use shipping::{HeaderScan, Shipping};
pub(crate) use short_paths::ShortPaths;
pub(crate) use step::{Cost, Portability, Step};
pub(crate) use store::{Blob, DiskStore};
pub use tally::Count;
pub(crate) use tally::Tally;
