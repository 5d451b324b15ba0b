//! All that one variant is built with.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::capability::PythonVersion;
use crate::error::Result;
use crate::framework::Framework;
use crate::nvcc::{CompileTarget, Compilers};
use crate::plan::Identity;
use crate::run::Runner;
use crate::toolchain::{ByRole, Role, Tree};

/// A variant's compilers and its framework.
pub(crate) struct Toolset {
    pub compilers: Arc<Compilers>,
    pub framework: Box<dyn Framework>,
    /// Exact versions by tool, for the manifest.
    pub versions: BTreeMap<String, String>,
}

pub(crate) fn compile_target(variant: &Identity) -> CompileTarget {
    let python = variant.python.unwrap_or(PythonVersion::OWN);
    CompileTarget { variant: variant.name.to_string(), cuda: variant.cuda, platform: variant.platform(), python }
}

impl Toolset {
    /// Refuses toolchains that do not suit the variant, or each other.
    pub async fn new(
        runner: &Arc<Runner>,
        project: &Path,
        variant: &Identity,
        toolchains: &ByRole<Tree>,
    ) -> Result<Arc<Self>> {
        let framework = variant.framework();
        let mut versions = BTreeMap::new();
        for (role, tree) in toolchains {
            if let Role::Framework(name) = role {
                versions.insert(name.clone(), framework.check_installed(&tree.path, variant.name.as_str())?);
            } else if let Some(pin) = &tree.pin {
                versions.extend(role.versions(pin));
            }
        }
        let compilers = Compilers::new(runner, project, &compile_target(variant), toolchains).await?;
        versions.extend(compilers.versions());
        Ok(Arc::new(Self { compilers, framework, versions }))
    }
}
