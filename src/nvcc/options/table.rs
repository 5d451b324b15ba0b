//! Every option of nvcc 12.6 to 13.5: how it is spelt, whether it takes a value, and what it means to cukiln.
//!
//! A test holds the table against the `--help` of those two. `-Xcudafe`, `-Xcicc` and `-Xfatbin` are in no `--help`.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

/// The one file that a compile makes of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    Object,
    Ptx,
    Cubin,
    Fatbin,
}

impl Product {
    /// The option that asks for it.
    pub fn option(self) -> &'static str {
        match self {
            Self::Object => "-c",
            Self::Ptx => "-ptx",
            Self::Cubin => "-cubin",
            Self::Fatbin => "-fatbin",
        }
    }

    /// The extension of its file, unless `-o` names that.
    pub fn extension(self) -> &'static str {
        if self == Self::Object { "o" } else { &self.option()[1..] }
    }
}

/// A program to which nvcc hands options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tool {
    HostCompiler,
    Linker,
    Fatbinary,
    Other,
}

/// What an option means, whichever way it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NvccOption {
    /// It chooses what a compile makes, as `-c` and `-ptx` do.
    Makes(Product),
    /// `-dc` is `-c` with `-rdc=true`.
    DeviceCompile,
    /// `-dw` is `-c` with `-rdc=false`.
    WholeProgramCompile,
    /// It makes nvcc do something else than such a compile, as `-E`, `-dlink` and `--version` do.
    OtherPhase,
    Output,
    OutputFolder,
    Language,
    /// It asks for a dependency file, as `-MD` and `-MMD` do.
    Dependencies,
    DependencyFile,
    DependencyTarget,
    PhonyTargets,
    GenerateCode,
    GpuArchitecture,
    GpuCode,
    RelocatableDeviceCode,
    /// It leaves the making of machine code to the device link, as `-dlto` does.
    LinkTimeOptimization,
    OptionsFile,
    HostCompiler,
    TargetFolder,
    Threads,
    Keep,
    /// It makes nvcc write where the time of its device compilers went, as `--fdevice-time-trace` does.
    TimeTrace,
    /// It makes nvcc print or write more than its product, or changes how it names its files.
    SideEffect,
    Define,
    Undefine,
    IncludePath,
    SystemInclude,
    PreInclude,
    Standard,
    Optimize,
    StaticGlobalTemplateStub,
    LibdeviceFolder,
    CompressMode,
    /// It changes how a fatbin is packed.
    Packing,
    Library,
    LibraryPath,
    /// Its value is a list of options for another program, as with `-Xptxas`.
    PassOn(Tool),
    /// Its value is the path of a file that one of nvcc's tools uses.
    Path,
    /// Any other option of nvcc's.
    Other,
}

/// How an option is given its value. One that has a value always takes it after `=` or as the next word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueForm {
    NoValue,
    Separate,
    /// The value may also follow the short name directly, as in `-DNAME`.
    Joined,
    /// It may do so if it is a number, as in `-O3`.
    JoinedNumber,
}

/// What gcc makes of an option's short name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InGcc {
    /// It means the same, and takes its value directly after the name or as the next word.
    Same,
    Refused,
    /// cukiln relies on neither.
    Unspecified,
}

/// One option. The long name takes two dashes, and the short one takes one.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Row {
    pub long: &'static str,
    pub short: &'static str,
    pub value: ValueForm,
    pub option: NvccOption,
    pub in_gcc: InGcc,
}

const fn row(long: &'static str, short: &'static str, value: ValueForm) -> Row {
    Row { long, short, value, option: NvccOption::Other, in_gcc: InGcc::Unspecified }
}

impl Row {
    const fn means(self, option: NvccOption) -> Self {
        Self { option, ..self }
    }

    const fn in_gcc(self, in_gcc: InGcc) -> Self {
        Self { in_gcc, ..self }
    }

    /// The row with this long or short name.
    pub fn named(name: &str) -> Option<&'static Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, &Row>> =
            LazyLock::new(|| TABLE.iter().flat_map(|row| [(row.long, row), (row.short, row)]).collect());
        BY_NAME.get(name).copied()
    }
}

#[rustfmt::skip]
pub(super) const TABLE: &[Row] = {
    use InGcc::{Refused, Same};
    use NvccOption::*;
    use Product::{Cubin, Fatbin, Object, Ptx};
    use ValueForm::{Joined, JoinedNumber, NoValue, Separate};
    &[
        // The options that cukiln must understand.
        row("compile", "c", NoValue).means(Makes(Object)).in_gcc(Same),
        row("ptx", "ptx", NoValue).means(Makes(Ptx)),
        row("cubin", "cubin", NoValue).means(Makes(Cubin)),
        row("fatbin", "fatbin", NoValue).means(Makes(Fatbin)),
        row("device-c", "dc", NoValue).means(DeviceCompile),
        row("device-w", "dw", NoValue).means(WholeProgramCompile),
        row("cuda", "cuda", NoValue).means(OtherPhase),
        row("optix-ir", "optix-ir", NoValue).means(OtherPhase),
        row("ltoir", "ltoir", NoValue).means(OtherPhase),
        row("tilebc", "tilebc", NoValue).means(OtherPhase),
        row("tilecubin", "tilecubin", NoValue).means(OtherPhase),
        row("tilefatbin", "tilefatbin", NoValue).means(OtherPhase),
        row("preprocess", "E", NoValue).means(OtherPhase),
        row("generate-dependencies", "M", NoValue).means(OtherPhase),
        row("generate-nonsystem-dependencies", "MM", NoValue).means(OtherPhase),
        row("device-link", "dlink", NoValue).means(OtherPhase),
        row("link", "link", NoValue).means(OtherPhase),
        row("lib", "lib", NoValue).means(OtherPhase),
        row("run", "run", NoValue).means(OtherPhase),
        row("fdevice-syntax-only", "fdevice-syntax-only", NoValue).means(OtherPhase),
        row("clean-targets", "clean", NoValue).means(OtherPhase),
        row("help", "h", NoValue).means(OtherPhase),
        row("version", "V", NoValue).means(OtherPhase),
        row("list-gpu-code", "code-ls", NoValue).means(OtherPhase),
        row("list-gpu-arch", "arch-ls", NoValue).means(OtherPhase),
        row("dryrun", "dryrun", NoValue).means(OtherPhase),
        row("output-file", "o", Separate).means(Output).in_gcc(Same),
        row("output-directory", "odir", Separate).means(OutputFolder),
        row("x", "x", Separate).means(Language).in_gcc(Same),
        row("generate-dependencies-with-compile", "MD", NoValue).means(Dependencies).in_gcc(Same),
        row("generate-nonsystem-dependencies-with-compile", "MMD", NoValue).means(Dependencies).in_gcc(Same),
        row("dependency-output", "MF", Separate).means(DependencyFile).in_gcc(Same),
        row("dependency-target-name", "MT", Separate).means(DependencyTarget).in_gcc(Same),
        row("generate-dependency-targets", "MP", NoValue).means(PhonyTargets).in_gcc(Same),
        row("generate-code", "gencode", Separate).means(GenerateCode),
        row("gpu-architecture", "arch", Separate).means(GpuArchitecture),
        row("gpu-code", "code", Separate).means(GpuCode),
        row("relocatable-device-code", "rdc", Separate).means(RelocatableDeviceCode),
        row("options-file", "optf", Separate).means(OptionsFile),
        row("compiler-bindir", "ccbin", Separate).means(HostCompiler),
        row("target-directory", "target-dir", Separate).means(TargetFolder),
        row("threads", "t", JoinedNumber).means(Threads),
        row("keep", "keep", NoValue).means(Keep),
        row("keep-dir", "keep-dir", Separate).means(SideEffect),
        row("save-temps", "save-temps", NoValue).means(SideEffect),
        row("verbose", "v", NoValue).means(SideEffect),
        row("verbose2", "v2", NoValue).means(SideEffect),
        row("time", "time", Separate).means(SideEffect),
        row("fdevice-time-trace", "fdevice-time-trace", Separate).means(TimeTrace),
        row("objdir-as-tempdir", "objtemp", NoValue).means(SideEffect),
        row("jobserver", "jobserver", NoValue).means(SideEffect),
        row("input-drive-prefix", "idp", Separate).means(SideEffect),
        row("dependency-drive-prefix", "ddp", Separate).means(SideEffect),
        row("drive-prefix", "dp", Separate).means(SideEffect),
        row("define-macro", "D", Joined).means(Define).in_gcc(Same),
        row("undefine-macro", "U", Joined).means(Undefine).in_gcc(Same),
        row("include-path", "I", Joined).means(IncludePath).in_gcc(Same),
        row("system-include", "isystem", Separate).means(SystemInclude).in_gcc(Same),
        row("pre-include", "include", Separate).means(PreInclude).in_gcc(Same),
        row("std", "std", Separate).means(Standard),
        row("optimize", "O", JoinedNumber).means(Optimize),
        row("static-global-template-stub", "static-global-template-stub", Separate).means(StaticGlobalTemplateStub),
        row("libdevice-directory", "ldir", Separate).means(LibdeviceFolder),
        row("compress-mode", "compress-mode", Separate).means(CompressMode),
        row("no-compress", "no-compress", NoValue).means(Packing),
        row("concat", "concat", NoValue).means(Packing),
        row("library", "l", Joined).means(Library).in_gcc(Same),
        row("library-path", "L", Joined).means(LibraryPath).in_gcc(Same),
        row("compiler-options", "Xcompiler", Separate).means(PassOn(Tool::HostCompiler)),
        row("linker-options", "Xlinker", Separate).means(PassOn(Tool::Linker)).in_gcc(Same),
        row("Xfatbin", "Xfatbin", Separate).means(PassOn(Tool::Fatbinary)),
        row("Xcudafe", "Xcudafe", Separate).means(PassOn(Tool::Other)),
        row("Xcicc", "Xcicc", Separate).means(PassOn(Tool::Other)),
        row("ptxas-options", "Xptxas", Separate).means(PassOn(Tool::Other)),
        row("nvlink-options", "Xnvlink", Separate).means(PassOn(Tool::Other)),
        row("tileiras-options", "Xtileiras", Separate).means(PassOn(Tool::Other)),
        row("archive-options", "Xarchive", Separate).means(PassOn(Tool::Other)),
        row("nvprune-options", "Xnvprune", Separate).means(PassOn(Tool::Other)),
        row("archiver-binary", "arbin", Separate).means(Path),
        row("apply-controls", "apply-controls", Separate).means(Path),
        // These only have to be told from their values and from input files.
        row("enable-tile", "enable-tile", NoValue),
        row("tile-preview", "tile-preview", Separate),
        row("tile-only", "tile-only", NoValue),
        row("simt-only", "simt-only", NoValue),
        row("allow-unsupported-compiler", "allow-unsupported-compiler", NoValue),
        row("cudart", "cudart", Separate),
        row("cudadevrt", "cudadevrt", Separate),
        row("use-local-env", "use-local-env", NoValue),
        row("force-cl-env-setup", "force-cl-env-setup", NoValue),
        row("profile", "pg", NoValue),
        row("debug", "g", NoValue),
        row("device-debug", "G", NoValue).in_gcc(Refused),
        row("generate-line-info", "lineinfo", NoValue),
        row("optimization-info", "opt-info", Separate),
        row("Ofast-compile", "Ofc", Separate),
        row("dopt", "dopt", Separate),
        row("dlink-time-opt", "dlto", NoValue).means(LinkTimeOptimization),
        row("lto", "lto", NoValue).means(LinkTimeOptimization),
        row("gen-opt-lto", "gen-opt-lto", NoValue),
        row("ftemplate-backtrace-limit", "ftemplate-backtrace-limit", Separate),
        row("ftemplate-depth", "ftemplate-depth", Separate),
        row("no-exceptions", "noeh", NoValue),
        row("shared", "shared", NoValue),
        row("stdlib", "stdlib", Separate),
        row("no-host-device-initializer-list", "nohdinitlist", NoValue),
        row("no-host-device-move-forward", "nohdmoveforward", NoValue),
        row("expt-relaxed-constexpr", "expt-relaxed-constexpr", NoValue),
        row("extended-lambda", "extended-lambda", NoValue),
        row("expt-extended-lambda", "expt-extended-lambda", NoValue),
        row("machine", "m", JoinedNumber),
        row("m64", "m64", NoValue),
        row("device-entity-has-hidden-visibility", "device-entity-has-hidden-visibility", Separate),
        row("forward-unknown-to-host-compiler", "forward-unknown-to-host-compiler", NoValue),
        row("forward-unknown-to-host-linker", "forward-unknown-to-host-linker", NoValue),
        row("forward-unknown-opts", "forward-unknown-opts", NoValue),
        row("dont-use-profile", "noprof", NoValue),
        row("fmax-errors", "fmax-errors", Separate),
        row("split-compile", "split-compile", Separate),
        row("split-compile-extended", "split-compile-extended", Separate),
        row("fdevice-time-trace-granularity", "fdevice-time-trace-granularity", Separate),
        row("run-args", "run-args", Separate),
        row("no-device-link", "nodlink", NoValue),
        row("entries", "e", Separate),
        row("maxrregcount", "maxrregcount", Separate).in_gcc(Refused),
        row("use_fast_math", "use_fast_math", NoValue).in_gcc(Refused),
        row("ftz", "ftz", Separate).in_gcc(Refused),
        row("prec-div", "prec-div", Separate).in_gcc(Refused),
        row("prec-sqrt", "prec-sqrt", Separate).in_gcc(Refused),
        row("fmad", "fmad", Separate).in_gcc(Refused),
        row("extra-device-vectorization", "extra-device-vectorization", NoValue),
        row("prune", "prune", NoValue),
        row("default-stream", "default-stream", Separate),
        row("disable-warnings", "w", NoValue),
        row("keep-device-functions", "keep-device-functions", NoValue),
        row("source-in-ptx", "src-in-ptx", NoValue),
        row("restrict", "restrict", NoValue),
        row("Wreorder", "Wreorder", NoValue),
        row("Wdefault-stream-launch", "Wdefault-stream-launch", NoValue),
        row("Wmissing-launch-bounds", "Wmissing-launch-bounds", NoValue),
        row("Wext-lambda-captures-this", "Wext-lambda-captures-this", NoValue),
        row("Wno-deprecated-declarations", "Wno-deprecated-declarations", NoValue),
        row("Wno-deprecated-gpu-targets", "Wno-deprecated-gpu-targets", NoValue),
        row("Wconversion", "Wconversion", NoValue),
        row("Werror", "Werror", Separate),
        row("resource-usage", "res-usage", NoValue).in_gcc(Refused),
        row("extensible-whole-program", "ewp", NoValue),
        row("qpp-config", "qpp-config", Separate),
        row("compile-as-tools-patch", "astoolspatch", NoValue),
        row("display-error-number", "err-no", NoValue),
        row("no-display-error-number", "no-err-no", NoValue),
        row("diag-error", "diag-error", Separate),
        row("diag-suppress", "diag-suppress", Separate).in_gcc(Refused),
        row("diag-warn", "diag-warn", Separate),
        row("host-linker-script", "hls", Separate),
        row("augment-host-linker-script", "aug-hls", NoValue),
        row("relocatable-link", "r", NoValue),
        row("brief-diagnostics", "brief-diag", Separate),
        row("jump-table-density", "jtd", Separate),
        row("relocatable-ptx", "reloc-ptx", NoValue),
        row("device-stack-protector", "device-stack-protector", Separate),
        row("frandom-seed", "frandom-seed", Separate),
        row("fdevice-sanitize", "fdevice-sanitize", Separate),
        row("skip-ptx-semantics-check", "skip-ptx-semantics-check", NoValue),
        row("utf-8", "utf-8", NoValue),
        row("safety-compatibility", "safety-compat", NoValue),
        row("sanitize", "sanitize", Separate),
        row("host-relocatable-link", "r", NoValue),
        row("no-align-double", "no-align-double", NoValue),
    ]
};
