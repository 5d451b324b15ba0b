//! One source file as one variant compiles it: its flags, its include path and its images.

use std::sync::Arc;

use super::Tools;
use crate::capability::{Images, TorchVersion};
use crate::config::{Language, Options, Project, Section, library_includes};
use crate::digest::Digest;
use crate::plan::VariantPlan;
use crate::run::{Input, Reads, Step, TOOLS};
use crate::util::{join, strings};

/// gcc reads the include path and awkward defines from this file, so nvcc's shell never sees them.
pub(super) const ARGUMENTS: &str = ".cukiln.args";
pub(super) const DEPFILE: &str = ".cukiln.d";
const GENERATED: &str = ".cukiln/include";

/// How a build compiles CUDA sources.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Mode {
    /// One ordinary nvcc call for each file.
    pub plain: bool,
    /// Never slice.
    pub whole: bool,
    /// Slice without a witness, and the host pass too. Never for a release.
    pub unwitnessed: bool,
    /// Host code without optimisation and with debug information.
    pub debug: bool,
}

/// A source file of a variant.
#[derive(Clone)]
pub(crate) struct Unit {
    pub path: String,
    pub language: Language,
    /// The sections that list it.
    pub sections: Vec<String>,
    pub images: Images,
    /// Its images in a release, of which `--gpu` keeps some.
    pub release: Images,
    pub relocatable: bool,
    pub tools: Arc<Tools>,
    /// For nvcc or for gcc, by its language.
    pub(super) flags: Vec<String>,
    pub(super) arguments: Arc<str>,
    pub(super) reads: Arc<Reads>,
    /// Goes into the names of internal symbols. It survives edits, and variants share it, so their PTX stays equal.
    pub(super) module_id: String,
}

fn shell_safe(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(c))
}

/// A word of a gcc response file.
fn quoted(word: &str) -> String {
    word.chars()
        .flat_map(|c| (!c.is_alphanumeric() && !"-_./=".contains(c)).then_some('\\').into_iter().chain([c]))
        .collect()
}

fn defines(tools: &Tools) -> Vec<String> {
    let backend: &[&str] =
        if tools.variant.cuda.is_some() { &["-DCUDA_KERNEL", "-DUSE_CUDA=1"] } else { &["-DCPU_KERNEL"] };
    let target = |abi: TorchVersion| {
        format!("-DTORCH_TARGET_VERSION={:#x}", u64::from(abi.major) << 56 | u64::from(abi.minor) << 48)
    };
    strings(["-DNDEBUG", "-DPy_LIMITED_API=0x03090000"].iter().chain(backend))
        .into_iter()
        .chain(tools.variant.stable_abi.map(target))
        .collect()
}

const FIRST_WITH_CXX20: TorchVersion = TorchVersion::new(2, 12);

/// Stands for every torch whose extensions are compiled with the same flags.
pub(crate) fn first_torch_with_same_standard(torch: TorchVersion) -> TorchVersion {
    if torch >= FIRST_WITH_CXX20 { FIRST_WITH_CXX20 } else { TorchVersion::new(2, 0) }
}

fn standard(tools: &Tools) -> &'static str {
    if tools.variant.torch >= Some(FIRST_WITH_CXX20) { "-std=c++20" } else { "-std=c++17" }
}

fn gcc_flags(language: Language, own: Vec<String>, tools: &Tools, mode: Mode) -> Vec<String> {
    let debug = if mode.debug { &["-O0", "-g"][..] } else { &[] };
    let first = if language == Language::C {
        strings(["-x", "c"])
    } else {
        strings([&standard(tools).replace("c++", "gnu++"), "-fno-gnu-unique"])
    };
    // `cxx-flags` reach C++ files only.
    let own = if language == Language::C { Vec::new() } else { own };
    [first, strings(["-O3", "-fPIC"]), strings(Tools::RELATIVE_PATHS), defines(tools), own, strings(debug)].concat()
}

/// The flags for nvcc, and those that must reach gcc by file.
fn nvcc_flags(own: Vec<String>, project: &Project, tools: &Tools, mode: Mode) -> (Vec<String>, Vec<String>) {
    let mut own = Options::new(own);
    // The scheduler owns the parallelism, and nvcc's threads would multiply it.
    own.remove(&["t", "threads", "c", "compile", "dc", "device-c", "rdc", "relocatable-device-code", "keep"]);
    own.0.retain(|words| !(words[0].starts_with("-t") && words[0][2..].parse::<u32>().is_ok()));
    if tools.variant.cuda < Some(crate::capability::CudaVersion::new(12, 8)) {
        own.remove(&["static-global-template-stub"]);
    }
    // nvcc warns of a second standard or level, so only the last is passed.
    let standard = own.value(&["std"]).map_or(standard(tools).to_owned(), |value| format!("-std={value}"));
    let is_level = |words: &Vec<String>| words[0].starts_with("-O") && words[0][2..].parse::<u32>().is_ok();
    let level = own.0.iter().rfind(|words| is_level(words)).map_or("-O3", |words| &words[0]).to_owned();
    own.remove(&["std"]);
    own.0.retain(|words| !is_level(words));
    let preprocessor = |words: &Vec<String>| {
        (words[0].starts_with("-D") || words[0].starts_with("-I")) && !words.iter().all(|word| shell_safe(word))
    };
    let (by_file, own): (Vec<_>, Vec<_>) = own.0.into_iter().partition(preprocessor);
    let mut flags = if mode.debug { strings([&*standard, "-O0", "-g", "-G"]) } else { vec![standard, level] };
    flags.extend(strings([
        "-forward-unknown-to-host-compiler",
        "--expt-relaxed-constexpr",
        "--expt-extended-lambda",
        "-Wno-deprecated-gpu-targets",
        "-DENABLE_FP8",
    ]));
    flags.push(format!("-Xcompiler=-fPIC,-fno-gnu-unique,{},@{ARGUMENTS}", Tools::RELATIVE_PATHS.join(",")));
    flags.extend(project.settings.policy.compression.iter().map(|mode| format!("--compress-mode={mode}")));
    // Without this, no toolkit before 13.1 compresses a cubin, whatever the mode.
    flags.extend(
        project
            .settings
            .policy
            .compression
            .iter()
            .filter(|mode| !["none", "default"].contains(&mode.as_str()))
            .map(|_| "-Xfatbin=-compress-all".to_owned()),
    );
    ([flags, defines(tools), own.concat()].concat(), by_file.concat())
}

fn include_path(sections: &[&Section], tools: &Tools) -> Vec<String> {
    let own = sections.iter().flat_map(|section| {
        section
            .include
            .iter()
            .map(|path| if path.starts_with(['-', '=', '$']) { format!("./{path}") } else { path.clone() })
    });
    let libraries = sections.iter().flat_map(|section| &section.libraries);
    let libraries =
        libraries.flat_map(|name| library_includes().iter().map(move |folder| format!("{TOOLS}/{name}/{folder}")));
    let mut seen = std::collections::HashSet::new();
    let system =
        Tools::torch_includes().into_iter().chain([Tools::python_include()]).chain(tools.cuda_folders("include"));
    ["csrc".to_owned()]
        .into_iter()
        .chain(own)
        .chain(libraries)
        .chain([GENERATED.to_owned()])
        .chain(system)
        .filter(|path| seen.insert(path.clone()))
        .collect()
}

impl Unit {
    /// The files that a variant compiles. One that several sections list is compiled once, with what all of them ask.
    pub fn all(project: &Project, plan: &VariantPlan, tools: &Arc<Tools>, ops_name: &str, mode: Mode) -> Vec<Self> {
        let planned: std::collections::HashMap<_, _> =
            plan.sections.iter().flat_map(|section| &section.sources).map(|source| (&*source.path, source)).collect();
        let mut shared = std::collections::HashMap::new();
        let mut units = Vec::new();
        for (path, sections) in plan.spec.iter().flat_map(|spec| project.sources_for(spec)) {
            let Some(language) =
                Language::of(path).filter(|language| *language != Language::Cuda || planned.contains_key(path))
            else {
                continue;
            };
            let names: Vec<_> = sections.iter().map(|section| (&*section.name, section.backend)).collect();
            let like = shared
                .entry((names, language))
                .or_insert_with(|| Self::without_source(project, &sections, language, tools, ops_name, mode));
            let (images, release) =
                planned.get(path).map(|source| (source.images.clone(), source.release.clone())).unwrap_or_default();
            let hash = Digest::of_parts([&project.general.name, path]).short();
            let name: String = path
                .rsplit('/')
                .next()
                .unwrap_or(path)
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
                .collect();
            let module_id = format!("_{}_{}_{name}_{}", &hash[..8], name.len(), &hash[8..]);
            units.push(Self { path: path.to_owned(), images, release, module_id, ..like.clone() });
        }
        units
    }

    fn without_source(
        project: &Project,
        sections: &[&Section],
        language: Language,
        tools: &Arc<Tools>,
        ops_name: &str,
        mode: Mode,
    ) -> Self {
        let own = sections
            .iter()
            .flat_map(|section| if language == Language::Cuda { &section.cuda_flags } else { &section.cxx_flags });
        let own: Vec<_> = own.map(|flag| flag.text.clone()).collect();
        let (also, own_search) = (project.files_named_by(&own), crate::config::include_folders(&own));
        // What `native` means depends on the machine, so its processor goes into the key, as a macro that nothing reads.
        let processor = own.iter().any(|flag| flag.contains("=native")).then(|| {
            let about = fs_err::read_to_string("/proc/cpuinfo").unwrap_or_default();
            let lines: std::collections::BTreeSet<_> = about
                .lines()
                .filter(|line| ["model name", "flags", "Features", "CPU part"].iter().any(|key| line.starts_with(key)))
                .collect();
            format!("-DCUKILN_PROCESSOR_{}", Digest::of_parts(lines).short())
        });
        let relocatable = language == Language::Cuda && sections.iter().any(|section| section.relocatable());
        let (mut flags, by_file) = if language == Language::Cuda {
            nvcc_flags(own, project, tools, mode)
        } else {
            (gcc_flags(language, own, tools, mode), Vec::new())
        };
        flags.extend(relocatable.then(|| "-rdc=true".to_owned()).into_iter().chain(processor));
        let mut search = include_path(sections, tools);
        // nvcc adds CCCL's folder itself.
        search.extend(
            tools
                .cuda_folders("include")
                .iter()
                .filter(|_| language != Language::Cuda)
                .map(|folder| format!("{folder}/cccl")),
        );
        // As in a CMake build, the warnings of torch's headers are not the project's.
        let option = |folder: &String| {
            if ["torch", "python"].iter().any(|role| folder.starts_with(&format!("{TOOLS}/{role}/"))) {
                format!("-isystem{folder}")
            } else {
                format!("-I{folder}")
            }
        };
        let arguments = join(search.iter().map(option).chain(by_file).map(|word| quoted(&word)), "\n");
        search.extend(own_search);
        let reads = Reads {
            depfile: DEPFILE.to_owned(),
            search,
            also,
            lazy_define: Some(("TORCH_EXTENSION_NAME", ops_name.to_owned())),
        };
        Self {
            path: String::new(),
            language,
            sections: strings(sections.iter().map(|section| &section.name)),
            images: Images::default(),
            release: Images::default(),
            relocatable,
            tools: tools.clone(),
            flags,
            arguments: arguments.into(),
            reads: Arc::new(reads),
            module_id: String::new(),
        }
    }

    /// The same file, built for other images.
    pub fn with_images(&self, images: Images) -> Self {
        Self { release: images.clone(), images, ..self.clone() }
    }

    /// Its flags, with those that nvcc passes on to gcc taken apart.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.flags.iter().flat_map(|flag| flag.split(['=', ',']))
    }

    pub fn uses_openmp(&self) -> bool {
        self.words().any(|word| word == "-fopenmp")
    }

    pub fn has_debug_information(&self) -> bool {
        self.words().any(|word| word.starts_with("-g") || ["-G", "--debug"].contains(&word))
    }

    /// The flags that say how its fatbin is compressed.
    pub fn packing_flags(&self) -> Vec<String> {
        let packing = |words: &Vec<String>| {
            ["compress-mode", "Xfatbin", "no-compress"].contains(&crate::config::option_name(&words[0]))
        };
        Options::new(self.flags.clone()).0.into_iter().filter(packing).flatten().collect()
    }

    /// A command that makes clang read the file as the build does, for `compile_commands.json`.
    pub fn editor_command(&self, ops_name: &str) -> Vec<String> {
        let mounts = &self.tools.mounts;
        let mut command = vec![mounts.real(&self.tools.gcc).display().to_string()];
        let understood = |flag: &&String| {
            ["-D", "-U", "-std=", "-m", "-fopenmp"].iter().any(|prefix| flag.starts_with(prefix))
                && flag.len() > 2
                && !flag.starts_with("-max")
        };
        command.extend(self.flags.iter().filter(understood).cloned());
        command.push(format!("-DTORCH_EXTENSION_NAME={ops_name}"));
        let cccl = self.tools.cuda_folders("include").into_iter().map(|folder| format!("{folder}/cccl"));
        command.extend(self.reads.search.iter().cloned().chain(cccl).chain(self.tools.standard_includes()).map(
            |folder| {
                format!(
                    "{}{}",
                    if folder.starts_with(TOOLS) { "-isystem" } else { "-I" },
                    mounts.real(&folder).display()
                )
            },
        ));
        command.extend(self.tools.sysroot().map(|folder| format!("--sysroot={}", mounts.real(&folder).display())));
        if let Some(include) = self.tools.cuda_folders("include").first().filter(|_| self.language == Language::Cuda) {
            let home = mounts.real(include).parent().map(|home| home.display().to_string()).unwrap_or_default();
            command.extend(strings([
                "-xcuda",
                "--cuda-host-only",
                "-nocudalib",
                "-Wno-unknown-cuda-version",
                &format!("--cuda-path={home}"),
            ]));
        }
        command.extend(strings(["-c", &self.argument()]));
        command
    }

    /// The path as a command's argument, where it must not look like an option.
    pub(super) fn argument(&self) -> String {
        if self.path.starts_with(['-', '@']) { format!("./{}", self.path) } else { self.path.clone() }
    }

    /// Whether nvcc can put the path on a shell line.
    pub(super) fn has_plain_path(&self) -> bool {
        shell_safe(&self.path) && !self.path.contains([',', '='])
    }

    /// A step on this file. `part` says which architecture or pass.
    pub(super) fn step(&self, kind: &'static str, part: &str, command: Vec<String>, outputs: &[&str]) -> Step {
        let (subject, comma) = (format!("{} {part}", self.path), if part.is_empty() { "" } else { ", " });
        let part = if part.starts_with(|c: char| c.is_ascii_digit()) {
            format!("architecture {part}")
        } else {
            part.to_owned()
        };
        let context = format!(
            "{} (section `{}`, {}{comma}{part})",
            self.path,
            self.sections.join("`, `"),
            self.tools.variant.name
        );
        Step { context, ..self.tools.step(kind, subject.trim_end(), command, outputs) }
    }

    /// Lets a step see the project and the generated header, and records what it reads.
    pub(super) fn reading(&self, mut step: Step) -> Step {
        step.inputs.push((ARGUMENTS.to_owned(), Input::Text(self.arguments.clone())));
        step.inputs.push((format!("{GENERATED}/registration.h"), Input::Text(REGISTRATION.into())));
        Step { reads: Some(self.reads.clone()), ..step }
    }

    /// A hash of everything here that a compile depends on, beside files and tools.
    pub(super) fn fingerprint(&self) -> Digest {
        Digest::of_parts([&self.path, &self.module_id, &*self.arguments, &self.images.to_string(), REGISTRATION])
    }
}

/// The header that bindings include as `registration.h`.
pub(crate) const REGISTRATION: &str = include_str!("registration.h");
