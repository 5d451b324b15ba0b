//! Chooses the torch or the tvm-ffi that a variant is tested beside.

use crate::config::{Project, VariantSpec, load_set};
use crate::error::{Diagnostic, Result};
use crate::framework::tvm_ffi;
use crate::manifest::Variant;
use crate::plan::{self, Identity, Request};
use crate::toolchain::torch_index_from_environment;

/// A release of a framework to install.
#[derive(Debug)]
pub(super) struct FrameworkChoice {
    pub requirement: String,
    /// Where it comes from, if that is not pip's usual index.
    pub index: Option<String>,
    /// Why it is not the one that the variant was built with.
    pub note: Option<String>,
}

/// The variant's `torch-index`, or its folder below `CUKILN_TORCH_INDEX`.
fn index_of(project: &Project, identity: &Identity) -> Result<Option<String>> {
    let plan = plan::select(project, &Request::default())?;
    let planned = plan.variants.into_iter().find(|planned| planned.identity.name == identity.name);
    let own = planned.and_then(|planned| planned.spec?.torch_index);
    // A noarch variant for CUDA names no toolkit, and so no folder.
    let has_folder = identity.cuda.is_some() || identity.backend == "cpu";
    Ok(own.or(torch_index_from_environment(identity).filter(|_| has_folder)))
}

/// A stable-ABI variant may be built with a torch for another CUDA major, beside which it cannot load.
///
/// It then gets the newest fitting one of `usual`, which lists the releases on pip's default index.
fn substitute(identity: &Identity, usual: &[VariantSpec]) -> Result<Option<FrameworkChoice>> {
    let (Some(oldest), Some(cuda)) = (identity.stable_abi, identity.cuda) else { return Ok(None) };
    let fits = |spec: &&VariantSpec| spec.cuda.is_some_and(|own| own.major == cuda.major);
    let Some(own) = usual.iter().find(|spec| Some(spec.torch) == identity.torch).filter(|own| !fits(own)) else {
        return Ok(None);
    };
    let mismatch = format!("torch {} on pip's default index is not built for CUDA {}", own.torch, cuda.major);
    let Some(version) = usual.iter().filter(fits).map(|spec| spec.torch).filter(|torch| *torch >= oldest).max() else {
        let help = format!("set the variant's `torch-index` to PyTorch's index for {}", identity.backend_tag());
        return Err(Diagnostic::new(format!("{mismatch}, nor is any other from {oldest} on")).help(help).failed());
    };
    let note = format!("{} is tested beside torch {version}, because {mismatch}", identity.name);
    Ok(Some(FrameworkChoice { requirement: format!("torch=={version}.*"), index: None, note: Some(note) }))
}

impl FrameworkChoice {
    /// The release that the manifest names. A noarch variant names none, and gets the newest.
    pub fn of(project: &Project, variant: &Variant) -> Result<Self> {
        if let Some(release) = variant.toolchain.get(tvm_ffi::CONVENTIONS.name) {
            let requirement = format!("{}=={release}", tvm_ffi::CONVENTIONS.distribution);
            return Ok(Self { requirement, index: None, note: None });
        }
        let index = index_of(project, &variant.identity)?;
        if index.is_none() {
            let usual = load_set("pypi", &project.root, None)?;
            if let Some(choice) = substitute(&variant.identity, &usual)? {
                return Ok(choice);
            }
        }
        // On pip's default index, the torch that calls itself `2.12.1+cu130` is `2.12.1`.
        let release = variant.toolchain.get("torch").and_then(|release| release.split('+').next());
        let requirement = release.map_or("torch".to_owned(), |release| format!("torch=={release}"));
        Ok(Self { requirement, index, note: None })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_stable_variant_gets_a_torch_of_its_cuda_major() {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels/tile-ops");
        let usual = Project::load(&example, Some("pypi")).unwrap().variants;
        let plan = plan::select(&Project::load(&example, None).unwrap(), &Request::default()).unwrap();
        let requirement = |identity: &Identity| substitute(identity, &usual).unwrap().map(|choice| choice.requirement);
        let chosen: Vec<_> = plan.variants.iter().map(|variant| requirement(&variant.identity)).collect();
        let older = Some("torch==2.10.*".to_owned());
        assert_eq!(chosen, [older.clone(), older, None]);

        let mut too_new = plan.variants[0].identity.clone();
        too_new.stable_abi = too_new.torch;
        assert!(substitute(&too_new, &usual).unwrap_err().to_string().contains("`torch-index`"));
    }
}
