//! Computes, without Nix, the store paths that `nix/cukiln.nix` gives. The two must describe the same derivations.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use nix_derivation::{
    CAHash, DerivationBuilder, InputDerivation, InputDerivationHash, NixHash, Output, StorePath, ValidatedDerivation,
};
use serde::Serialize;

use super::{Expression, Fetch};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};

/// A folder that goes into the store.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SourceHash {
    /// From the folder of `default.nix`.
    pub path: String,
    /// The SHA-256 of its NAR, in hexadecimal.
    pub nar_hash: Digest,
    /// Where Nix puts its copy.
    pub store_path: String,
}

/// A derivation's places in the store.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct DerivationPaths {
    /// The name that follows the hash in both paths.
    pub name: String,
    /// The path of its `.drv` file.
    pub drv: String,
    /// The path of its output.
    pub out: String,
}

/// What Nix will make of an expression.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct StorePaths {
    /// What each attribute of `default.nix` builds.
    pub attributes: BTreeMap<String, DerivationPaths>,
    /// Every derivation, each after its inputs.
    pub derivations: Vec<DerivationPaths>,
    /// The builder's folder, then each folder in `sources/`.
    pub sources: Vec<SourceHash>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Diagnostic::new(format!("cannot compute a store path: {error}")).failed()
}

/// A derivation whose paths are known.
struct Evaluated {
    drv: StorePath,
    paths: DerivationPaths,
}

#[derive(Default)]
struct Evaluator {
    sources: HashMap<String, StorePath>,
    derivations: HashMap<String, Evaluated>,
    hashes: BTreeMap<StorePath, InputDerivationHash>,
    result: StorePaths,
}

/// Nix puts a derivation's name, system and builder into its environment too.
fn derivation(name: &str, system: &str, builder: &str) -> DerivationBuilder {
    DerivationBuilder::new(name, system, builder)
        .environment("name", name)
        .environment("system", system)
        .environment("builder", builder)
}

impl Evaluator {
    fn source(&mut self, out: &Path, key: &str, path: String, name: &str) -> Result<StorePath> {
        let hash =
            nix_archive::nar::hash_path(&out.join(&path), nix_archive::nar::CaseHack::Disabled).map_err(failed)?.sha256;
        let stored = nix_derivation::store_path::build_ca_path(name, &CAHash::Nar(NixHash::Sha256(hash)), [], false)
            .map_err(failed)?;
        self.result.sources.push(SourceHash { path, nar_hash: Digest(hash), store_path: stored.to_absolute_path() });
        self.sources.insert(key.to_owned(), stored.clone());
        Ok(stored)
    }

    fn record(&mut self, key: &str, name: &str, built: ValidatedDerivation) -> Result<()> {
        let hash = built.hash_input_derivation_modulo(|input| self.hashes[input]).map_err(failed)?;
        let out = built
            .resolved_outputs()
            .remove("out")
            .and_then(|output| output.path)
            .ok_or_else(|| failed("a derivation has no output"))?;
        let paths = DerivationPaths {
            name: name.to_owned(),
            drv: built.drv_path().to_absolute_path(),
            out: out.to_absolute_path(),
        };
        self.hashes.insert(built.drv_path(), hash);
        self.result.derivations.push(paths.clone());
        self.derivations.insert(key.to_owned(), Evaluated { drv: built.drv_path(), paths });
        Ok(())
    }

    fn fetch(&mut self, name: &str, fetch: &Fetch) -> Result<()> {
        let built = derivation(name, "builtin", "builtin:fetchurl")
            .output("out", Output::Fixed { ca: CAHash::Flat(NixHash::Sha256(fetch.sha256.0)) })
            .environment("url", &*fetch.url)
            .environment("outputHash", fetch.sha256.to_string())
            .environment("outputHashAlgo", "sha256")
            .environment("outputHashMode", "flat")
            .environment("preferLocalBuild", "1")
            .environment("impureEnvVars", "http_proxy https_proxy all_proxy no_proxy");
        self.record(name, name, built.build().map_err(failed)?)
    }

    fn step(&mut self, expression: &Expression, key: &str, builder: &StorePath) -> Result<()> {
        if self.derivations.contains_key(key) {
            return Ok(());
        }
        let Some(step) = expression.steps.get(key) else { return Ok(()) };
        let root = builder.to_absolute_path();
        let mut built = derivation(&step.name, &expression.system.to_string(), &format!("{root}/loader"))
            .input_addressed_output("out")
            .input_source(builder.clone());
        let mut inputs = BTreeMap::new();
        for (role, input) in &step.inputs {
            self.step(expression, input, builder)?;
            built = match (self.sources.get(input), self.derivations.get(input)) {
                (Some(source), _) => {
                    inputs.insert(role, source.to_absolute_path());
                    built.input_source(source.clone())
                }
                (_, Some(Evaluated { drv, paths })) => {
                    inputs.insert(role, paths.out.clone());
                    built.input_derivation(drv.clone(), InputDerivation::new(["out"]))
                }
                _ => return Err(failed(format!("nothing is called `{input}`"))),
            };
        }
        let arguments =
            ["--library-path".to_owned(), format!("{root}/lib"), format!("{root}/cukiln"), "nix-step".to_owned()];
        let built = arguments.into_iter().fold(built, DerivationBuilder::argument);
        let built = built
            .environment("job", &*step.job)
            .environment("inputs", serde_json::to_string(&inputs)?)
            .environment("passAsFile", "job inputs");
        self.record(key, &step.name, built.build_with_input_hashes(|input| self.hashes[input]).map_err(failed)?)
    }
}

pub(super) fn compute(expression: &Expression, out: &Path) -> Result<StorePaths> {
    let mut evaluator = Evaluator::default();
    let builder = evaluator.source(out, "", "builder".to_owned(), "cukiln-builder")?;
    for (key, name) in &expression.sources {
        evaluator.source(out, key, format!("sources/{key}"), name)?;
    }
    for (name, fetch) in &expression.fetches {
        evaluator.fetch(name, fetch)?;
    }
    for key in expression.steps.keys() {
        evaluator.step(expression, key, &builder)?;
    }
    for (name, key) in &expression.attributes {
        evaluator.result.attributes.insert(name.clone(), evaluator.derivations[key].paths.clone());
    }
    Ok(evaluator.result)
}
