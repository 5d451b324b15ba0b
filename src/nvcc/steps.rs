//! The steps of a split compile: nvcc's own commands, made to run alone. Each lacks only the files of earlier steps.

use std::sync::Arc;

use super::TranslationUnit;
use super::command_line::DEPFILE;
use super::huge_pages::LATE_COLLECTION;
use super::pipeline::{
    CUBIN, FATBIN, HOST_CODE, LTO_IR, MODULE_ID, OBJECT, PREPROCESSED, PTX, Pipeline, SOURCE, STUB, WRAPPER, is_nvidias,
};
use crate::capability::{Capability, Kind};
use crate::run::{Blob, Cost, PRINT_SEARCH_PATH, Portability, Reads, STDOUT, Step, TOOLS};
use crate::util::strings;

/// What gcc makes of the host code.
pub(super) const ASSEMBLY: &str = ".cukiln.s";
/// How the label of a step on the host code ends.
const HOST_PASS: &str = "host pass";
const UNREGISTERED: &str = ".cukiln.unregistered.h";

/// The unoptimised device code in NVIDIA's format for link-time optimisation, which cukiln takes for opaque bytes.
pub(super) const IR: &str = ".cukiln.ltoir";
/// These make `cicc` write the [`IR`] in place of the PTX.
const IR_OPTIONS: [&str; 2] = ["-lto", "-O0"];
/// Stands for the source's path and its module id in a self-test.
pub(super) const SELF_TEST: &str = "self_test";

pub(super) const PREPROCESS_COST: Cost = Cost { seconds: 0.2, memory: 400 << 20, ..Cost::SMALL };
const CICC_COST: Cost = Cost { seconds: 0.4, growth: 0.1, memory: 512 << 20, memory_per_byte: 300 };
/// Much of a padded text is empty lines.
const IR_COST: Cost = Cost { growth: 0.08, memory_per_byte: 200, ..CICC_COST };
const PTXAS_COST: Cost = Cost { seconds: 0.1, growth: 1.0, memory: 256 << 20, memory_per_byte: 100 };
const CUDAFE_COST: Cost = Cost { seconds: 0.4, growth: 0.1, memory: 256 << 20, memory_per_byte: 200 };
const HOST_COST: Cost = Cost { seconds: 0.6, growth: 0.12, memory: 256 << 20, memory_per_byte: 150 };

/// The C that `fatbinary` wraps a fatbin in, made to read the bytes from their file. `None` if its shape is unknown.
pub(super) fn hollow_wrapper(text: &str) -> Option<String> {
    let (before, data) = text.split_once("\"fatbinData:\\n\"\n")?;
    let (data, after) = data.split_once("\".text\\n\"")?;
    let (middle, length) = after.split_once("fatbinData[")?;
    let (_, end) = length.split_once(']')?;
    data.lines().all(|line| line.starts_with("\".quad ")).then(|| {
        format!(r#"{before}"fatbinData:\n.incbin \"{FATBIN}\"\n.balign 8,0\n.text\n"{middle}fatbinData[]{end}"#)
    })
}

/// A command with some words exchanged, each given as the old and the new.
fn replaced(command: &[String], exchanges: [(&str, &str); 2]) -> Vec<String> {
    let exchange = |word: &String| match exchanges.iter().find(|(old, _)| old == word) {
        Some((_, new)) => (*new).to_owned(),
        None => word.clone(),
    };
    command.iter().map(exchange).collect()
}

/// Makes the steps of one source from those of the dry run.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    pub unit: &'a TranslationUnit,
    pub pipeline: &'a Pipeline,
}

impl Steps<'_> {
    fn step(&self, kind: &'static str, part: &str, command: &[String], outputs: &[&str]) -> Step {
        let command = command.iter().map(|word| word.replace(SOURCE, &self.unit.source)).collect();
        let mut step = self.unit.step(kind, part, command, outputs).with_portability(Portability::Outputs);
        // NVIDIA's tools read none of a caller's variables, which would only part their keys.
        if is_nvidias(&step.action.command[0]) {
            step.action.reset_environment();
        }
        self.unit.compilers.huge_pages.given_to(step)
    }

    /// Lets a gcc step see the working folder, and makes it depend on every file of the compiler.
    fn with_gcc(&self, mut step: Step) -> Step {
        for file in &self.unit.compilers.gcc.files {
            if !step.action.tools.contains(file) {
                step.action.tools.push(file.clone());
            }
        }
        self.unit.seeing_folder(step)
    }

    /// Also makes it list the files that it reads, and the folders that it searches.
    fn with_depfile(&self, mut step: Step) -> Step {
        step.action.command.extend(strings(["-MD", "-MF", DEPFILE]));
        step.action.command.extend(strings(PRINT_SEARCH_PATH));
        self.with_gcc(step)
    }

    fn preprocess(&self, part: &str, command: &[String]) -> Step {
        let step = self.step("preprocess", part, command, &[PREPROCESSED]).with_cost(PREPROCESS_COST);
        self.with_depfile(step).with_portability(Portability::Nothing)
    }

    /// From the source to [`PREPROCESSED`], for one architecture.
    pub fn preprocess_device(&self, capability: Capability) -> Step {
        self.preprocess(&capability.to_string(), &self.pipeline.architectures[&capability].preprocess)
    }

    /// From the source to [`PREPROCESSED`], for the host.
    pub fn preprocess_host(&self) -> Step {
        self.preprocess(HOST_PASS, &self.pipeline.preprocess)
    }

    /// From [`PREPROCESSED`] to [`STUB`], and to [`PTX`], [`LTO_IR`] or both.
    pub fn cicc(&self, capability: Capability) -> Step {
        self.cicc_as("cicc", capability, PTX, SOURCE, &self.unit.naming.module_id)
    }

    /// Like [`Self::cicc`], for a source with another path and module id.
    pub fn cicc_for(&self, capability: Capability, source: &str, module_id: &str) -> Step {
        self.cicc_as("cicc", capability, PTX, source, module_id)
    }

    /// From [`PREPROCESSED`] to [`IR`] and [`STUB`], for a source with this path and module id.
    pub fn ir(&self, capability: Capability, source: &str, module_id: &str) -> Step {
        self.cicc_as("ir", capability, IR, source, module_id).with_cost(IR_COST)
    }

    /// Like [`Self::cicc`] or [`Self::ir`], by its `output`, but the same for all sources with these flags.
    pub fn self_test(&self, capability: Capability, output: &str, source: &str) -> Step {
        let step = self.cicc_as("self-test", capability, output, source, SELF_TEST);
        step.with_cost(Cost::SMALL).with_portability(Portability::Nothing)
    }

    /// Whether the device code names its source files, as `-lineinfo` and `-G` make it do.
    pub fn has_line_information(&self) -> bool {
        let cicc = &self.pipeline.architectures[&self.pipeline.stub].cicc;
        cicc.iter().any(|word| word == "-generate-line-info" || word == "-g")
    }

    fn cicc_as(&self, kind: &'static str, capability: Capability, output: &str, source: &str, module_id: &str) -> Step {
        let mut command = replaced(&self.pipeline.architectures[&capability].cicc, [(PTX, output), (SOURCE, source)]);
        if output == IR {
            command.extend(strings(IR_OPTIONS));
        }
        let written = [output, LTO_IR].into_iter().filter(|file| command.iter().any(|word| word == file));
        let mut step = self.step(kind, &capability.to_string(), &command, &Vec::from_iter(written.chain([STUB])));
        if let Some(folder) = &self.pipeline.libdevice {
            step.action.env.push(("NVVMIR_LIBRARY_DIR".to_owned(), folder.clone()));
            step.action.tools.push(format!("{folder}/libdevice.10.bc"));
        }
        step.with_input(MODULE_ID, module_id).with_cost(CICC_COST).with_portability(Portability::Command)
    }

    /// From [`PTX`] to [`CUBIN`]. PTX that ships alone has no such step before CUDA 12.9, and from then one that only
    /// checks it.
    pub fn ptxas(&self, capability: Capability) -> Option<Step> {
        let command = self.pipeline.architectures[&capability].ptxas.as_ref()?;
        let output = if command.iter().any(|word| word == CUBIN) { CUBIN } else { STDOUT };
        Some(
            self.step("ptxas", &capability.to_string(), command, &[output])
                .with_cost(PTXAS_COST)
                .with_portability(Portability::Command),
        )
    }

    /// From the images to [`FATBIN`] and [`WRAPPER`].
    pub fn fatbinary(&self, images: impl Iterator<Item = ((Kind, Capability), Blob)>) -> Step {
        let mut step = self.step("fatbinary", "", &self.pipeline.fatbinary, &[FATBIN, WRAPPER]);
        for ((kind, capability), image) in images {
            let (kind, extension) = match kind {
                Kind::Sass => ("elf", "cubin"),
                Kind::LtoIr => ("nvvm", "ltoir"),
                _ => ("ptx", "ptx"),
            };
            let name = format!("{TOOLS}.{}.{extension}", capability.compact());
            step.action.command.push(format!("--image3=kind={kind},sm={},file={name}", capability.compact()));
            step = step.with_input(&name, image);
        }
        step
    }

    /// From [`PREPROCESSED`] to [`HOST_CODE`].
    pub fn cudafe(&self) -> Step {
        let step = self.step("cudafe++", HOST_PASS, &self.pipeline.cudafe, &[HOST_CODE]);
        step.with_input(MODULE_ID, &*self.unit.naming.module_id)
            .with_cost(CUDAFE_COST)
            .with_portability(Portability::Command)
    }

    /// From [`HOST_CODE`] and [`STUB`] to [`ASSEMBLY`].
    pub fn host(&self) -> Step {
        let command = replaced(&self.pipeline.host, [("-c", "-S"), (OBJECT, ASSEMBLY)]);
        let mut host = self.with_depfile(self.step("host", HOST_PASS, &command, &[ASSEMBLY]));
        // `unregistered.h` marks the launches that have no stub. As the first header, it also keeps gcc from reading a
        // precompiled one, which it would not list.
        host.action.command.splice(1..1, strings(["-include", UNREGISTERED, LATE_COLLECTION]));
        // Link-time optimisation would assemble the wrapper again at the link, where the fatbin's file is not.
        host.action.command.push("-fno-lto".to_owned());
        // The text is already preprocessed, so the macro has done its work.
        host.action.reads = Some(Arc::new(Reads { lazy_define: None, ..(*self.unit.command_line.reads).clone() }));
        host.with_input(UNREGISTERED, if self.unit.is_callers() { "" } else { include_str!("unregistered.h") })
            .with_input(WRAPPER, &*self.pipeline.wrapper)
            .with_cost(HOST_COST)
    }

    /// From [`ASSEMBLY`] and [`FATBIN`] to [`OBJECT`].
    pub fn assemble(&self) -> Step {
        // gcc is given all of its flags again, since some are for the assembler, and files of the project may hold them.
        let command = replaced(&self.pipeline.host, [("c++", "assembler"), (HOST_CODE, ASSEMBLY)]);
        let mut step = self.with_gcc(self.step("as", "", &command, &[OBJECT]));
        step.action.reads = Some(self.unit.reads_without_preprocessor());
        self.unit.with_assembler_depfile(step, "")
    }
}
