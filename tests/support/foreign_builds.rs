//! Other build systems' commands, run plainly or under `cukiln exec`.

use std::path::Path;
use std::process::Command;

use cukiln::fatbin::{Depth, read_path};
use serde_json::Value;

use super::{Project, toolkit};

/// A kernel in an unnamed namespace has the module id in its name. `launch` does not need a GPU to be called.
pub const SOURCE: &str = "#include \"value.h\"
namespace { __global__ void fill(int* x) { *x = VALUE; } }
extern \"C\" const char* launch(int* x) { if (x) fill<<<1, 1>>>(x); return __FILE__; }\n";

impl Project {
    /// `src/k.cu`, and the header `inc/value.h`.
    pub fn foreign() -> Self {
        let project = Self::empty_in("project");
        project.write("src/k.cu", SOURCE).write("inc/value.h", "#define VALUE 7\n");
        project
    }

    /// A line of the shell, on a machine on which CUDA 13.0 is installed.
    pub fn plainly(&self, line: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", line]);
        with_toolkit(command)
    }

    /// The same line under `cukiln exec` with some flags. [`Self::summary`] then reads what it did.
    pub fn exec(&self, flags: &str, line: &str) -> Command {
        let mut command = self.cukiln(&format!("exec --summary ../summary.json {flags} -- /bin/sh -c"));
        command.arg(line);
        with_toolkit(command)
    }

    pub fn summary(&self) -> Value {
        serde_json::from_str(&self.read("../summary.json")).unwrap()
    }

    /// How many calls were split, whole and passed through.
    pub fn calls(&self) -> [u64; 3] {
        ["split", "whole", "passed"].map(|way| self.summary()["calls"][way].as_u64().unwrap())
    }

    /// How often each of some kinds of step ran.
    pub fn runs<const N: usize>(&self, kinds: [&str; N]) -> [u64; N] {
        kinds.map(|kind| self.summary()["steps"][kind]["run"].as_u64().unwrap_or(0))
    }
}

fn with_toolkit(mut command: Command) -> Command {
    let home = toolkit("13.0");
    command.env("PATH", format!("{}/bin:/usr/bin:/bin", home.display())).env("CUDA_HOME", home);
    command.env("CUKILN", env!("CARGO_BIN_EXE_cukiln"));
    command
}

/// The kind, the architecture, the kernels and the data of each image in a file.
#[track_caller]
pub fn device_code(file: &Path) -> Vec<String> {
    let images = read_path(file, Depth::Kernels).unwrap().into_iter().flat_map(|module| module.images);
    let describe = |image: cukiln::fatbin::Image| {
        format!("{} {} {:?} {:?} {:?}", image.kind, image.arch, image.code, image.others, image.properties)
    };
    let code: Vec<_> = images.map(describe).collect();
    assert!(!code.is_empty(), "{file:?}");
    code
}
