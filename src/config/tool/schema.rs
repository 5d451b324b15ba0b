//! The shape of `[tool.cukiln]`, for editors.

#![expect(dead_code, reason = "these types describe the file; reading it makes others")]

use std::collections::BTreeMap;

use schemars::JsonSchema;

use crate::capability::{Capability, Gpu};
use crate::config::{LinkSettings, Origin, Policy, SourceSettings, System, VariantSpec};

/// `[tool.cukiln]` in `pyproject.toml`.
#[derive(JsonSchema)]
#[schemars(title = "tool.cukiln", rename_all = "kebab-case", deny_unknown_fields)]
struct Tool {
    /// The folders of the top-level packages, and single .py files. The default has the project's name, in . or src/.
    packages: Option<Vec<String>>,
    /// Globs of the packages' files that do not ship.
    exclude: Option<Vec<String>>,
    /// Files, folders and globs that ship although git ignores them.
    include: Option<Vec<String>>,
    /// Further files and folders of the project, by their paths in the wheel.
    extra_files: Option<BTreeMap<String, String>>,
    /// `cuda`, `cpu` or both. The default is those of the sections.
    backends: Option<Vec<String>>,
    /// Where a dynamic version comes from.
    version: Option<Version>,
    /// By the name of its module.
    extension: Option<BTreeMap<String, Extension>>,
    /// By name.
    kernel: Option<BTreeMap<String, Kernel>>,
    /// Commands that make files of the project, in the order in which they run.
    generate: Option<Vec<Generate>>,
    /// A built-in set (`default`, `hub` or `pypi`) or a file of `[[variant]]` tables.
    variants: Option<String>,
    variant: Option<Vec<VariantSpec>>,
    policy: Option<Policy>,
    /// Replacements for the libraries in `depends`.
    dependencies: Option<BTreeMap<String, Origin>>,
    link: Option<LinkSettings>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Version {
    /// A .py file that assigns `__version__`, or a file that holds the version alone.
    file: Option<String>,
    /// Whether it comes from the newest tag.
    git: Option<bool>,
}

/// What extensions and kernel sections share.
#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
struct Sources {
    /// Files and globs. An item that starts with `!` excludes.
    src: Option<Vec<String>>,
    /// Globs to take out of `src`.
    exclude: Option<Vec<String>>,
    /// Include folders.
    include: Option<Vec<String>>,
    /// Header libraries that cukiln fetches, such as `cutlass_4_0`.
    depends: Option<Vec<String>>,
    cxx_flags: Option<Vec<String>>,
    cuda_flags: Option<Vec<String>>,
    /// Such as `8.0` and `9.0+PTX`.
    cuda_capabilities: Option<Vec<String>>,
    /// The variants that build it.
    only: Option<Condition>,
    /// Flags for some variants.
    when: Option<Vec<When>>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
struct Extension {
    /// `torch`, which is the default, `pybind11` or `tvm-ffi`.
    bindings: Option<String>,
    /// The names of its kernel sections. The default is all.
    kernels: Option<Vec<String>>,
    /// The oldest torch whose stable ABI it uses.
    stable_abi: Option<String>,
    /// Names as for `-l`, beside those in `link`.
    libraries: Option<Vec<String>>,
    link_flags: Option<Vec<String>>,
    #[schemars(flatten)]
    sources: Sources,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
struct Kernel {
    /// `cuda`, which is the default, or `cpu`.
    backend: Option<String>,
    /// `cpp-cuda` or `cpp-cpu`, in place of `backend`.
    language: Option<String>,
    /// The section is skipped on older toolkits.
    cuda_minver: Option<String>,
    /// Replaces `policy.require` for this section.
    require: Option<Vec<Gpu>>,
    /// Instructions that the section's SASS must hold, by capability.
    expect_sass: Option<BTreeMap<Capability, Vec<String>>>,
    /// Settings for single files, by path.
    source: Option<BTreeMap<String, SourceSettings>>,
    #[schemars(flatten)]
    sources: Sources,
}

#[derive(JsonSchema)]
struct Condition {
    /// A range such as `>=12.8`.
    cuda: Option<String>,
    /// A range such as `>=2.9,<2.12`.
    torch: Option<String>,
    system: Option<System>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
struct When {
    #[schemars(flatten)]
    condition: Condition,
    cxx_flags: Option<Vec<String>>,
    cuda_flags: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Generate {
    /// The program and its arguments. `python` is the one that cukiln fetches.
    command: Vec<String>,
    /// Files and globs. The command sees nothing else of the project.
    inputs: Vec<String>,
    /// Each file that it writes.
    outputs: Vec<String>,
}

/// The JSON schema of `[tool.cukiln]`.
pub fn tool_schema() -> schemars::Schema {
    schemars::schema_for!(Tool)
}
