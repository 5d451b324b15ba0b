//! A build's manifest as one self-contained HTML page, or as Markdown.
//!
//! Both forms open with the findings and with one grid of variants × GPUs, and fold each variant's details away.

mod chart;
mod coverage;
mod findings;
mod markdown;
mod page;

pub use markdown::markdown;
pub use page::html;
