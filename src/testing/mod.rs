//! `cukiln test`: installs each variant as a wheel beside its own framework, imports it, and runs the project's tests.

mod environment;
mod framework;
mod results;
mod stages;
mod suite;
mod tester;

pub(crate) use results::{TestCounts, VariantResult};
pub(crate) use stages::why_untestable;
pub(crate) use tester::{TestOptions, Tester};
