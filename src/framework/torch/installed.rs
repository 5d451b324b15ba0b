//! What a torch says about itself, and whether it suits a variant.

use std::path::Path;

use super::Torch;
use crate::capability::{CudaVersion, TorchVersion};
use crate::error::{Diagnostic, Result};

/// A torch, as its files describe it.
#[derive(Clone, Debug)]
pub struct InstalledTorch {
    /// Such as `2.12.1+cu130`.
    pub release: String,
    pub version: TorchVersion,
    pub cuda: Option<CudaVersion>,
    cxx11_abi: bool,
}

impl InstalledTorch {
    /// Reads the folder that holds `version.py`.
    pub fn read(home: &Path) -> Result<Self> {
        let text = fs_err::read_to_string(home.join("version.py")).unwrap_or_default();
        let value = |name: &str| {
            text.lines().find(|line| line.split([' ', ':', '=']).next() == Some(name))?.split(['\'', '"']).nth(1)
        };
        let Some((release, version)) =
            value("__version__").and_then(|release| Some((release, TorchVersion::from_release(release)?)))
        else {
            let help = "`torch-home` is the folder that holds torch's version.py, such as `.venv/lib/python3.12/site-packages/torch`";
            return Err(Diagnostic::new(format!("there is no torch in `{}`", home.display())).help(help).input());
        };
        let cmake = fs_err::read_to_string(home.join("share/cmake/Torch/TorchConfig.cmake")).unwrap_or_default();
        let cuda = value("cuda").and_then(CudaVersion::from_release);
        Ok(Self { release: release.to_owned(), version, cuda, cxx11_abi: !cmake.contains("_GLIBCXX_USE_CXX11_ABI=0") })
    }

    /// Refuses a torch that would give a library which does not load where its name says.
    pub(super) fn check(&self, wanted: &Torch, variant: &str) -> Result<()> {
        let release = &self.release;
        let refuse = |message: String, help: String| Err(Diagnostic::new(message).help(help).input());
        if let Some(version) = wanted.version.filter(|version| *version != self.version) {
            return refuse(
                format!("{variant} needs torch {version}, but its torch is {release}"),
                format!("write `torch = \"{}\"`, or change `torch-home`", self.version),
            );
        }
        if !self.cxx11_abi {
            return refuse(
                format!("{variant} needs the C++11 ABI, but torch {release} has the older one"),
                "use a torch built with `_GLIBCXX_USE_CXX11_ABI=1`, as all wheels from 2.7 are".to_owned(),
            );
        }
        let Some(cuda) = wanted.cuda else { return Ok(()) };
        let built_for = match self.cuda {
            Some(own) if own.major == cuda.major || wanted.stable_abi.is_some() => return Ok(()),
            Some(own) => format!("CUDA {own}"),
            None => "the CPU alone".to_owned(),
        };
        refuse(
            format!(
                "{variant} needs a torch built for CUDA {}, but torch {release} is built for {built_for}",
                cuda.major
            ),
            format!(
                "choose a `cuda` or a `torch` that fits the other, or set the variant's `torch-index` to the \
                 `--index-url` that PyTorch's install page gives, which ends in `/whl/cu{}`",
                cuda.compact()
            ),
        )
    }
}
