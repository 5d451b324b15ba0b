//! The one parser of nvcc's command line. It says what an invocation compiles, and how cukiln can do that.

use std::path::Path;

use super::command_line::RESPONSE_FILE;
use super::dependency_file::DependencyFile;
use super::invocation::Invocation;
use super::options::{NvccFlag, NvccOption, Product, expand_options_files, split_options};
use crate::text_file::read_text;

/// The endings of the sources that nvcc hands to the host compiler as they are.
const HOST_SOURCES: [&str; 4] = [".c", ".cc", ".cpp", ".cxx"];
/// How the options of gcc's and its assembler's begin that print, write or read more than cukiln can follow.
const HOST_SIDE_EFFECTS: [&str; 23] = [
    "-v",
    "-###",
    "-M",
    "-save-temps",
    "--save-temps",
    "--coverage",
    "-coverage",
    "-ftest-coverage",
    "-fprofile-",
    "-fauto-profile",
    "-fbranch-probabilities",
    "-gsplit-dwarf",
    "-fdump-",
    "-fstack-usage",
    "-fcallgraph-info",
    "-fopt-info",
    "-fsave-optimization-record",
    "-fdiagnostics-format",
    "-fdiagnostics-add-output",
    "-a",
    "-specs",
    "--specs",
    "@",
];
/// What nvcc's shell acts on even in the quotes that nvcc puts around a macro or a path.
const SHELL_IN_QUOTES: [char; 3] = ['$', '`', '\n'];
/// What it also acts on in an option that nvcc hands on without quotes.
const SHELL_UNQUOTED: [char; 8] = ['~', '*', '?', ';', '|', '&', '<', '>'];

/// How cukiln can do what a call asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// It compiles one CUDA source to an object, so each of nvcc's steps can be scheduled and cached by itself.
    Split,
    /// It makes one file of one source, and is cached as one step.
    Whole,
    /// Only the real nvcc can do it, in the real folder, for this reason.
    PassThrough(String),
}

/// What an invocation asks nvcc to compile.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub way: Way,
    /// As it was written: from the working folder, which it may lie above, or absolute.
    pub source: String,
    pub product: Product,
    /// Where the product goes.
    pub output: String,
    pub dependency_file: Option<DependencyFile>,
    /// Whether it has `--fdevice-time-trace`, which is not among its `flags`.
    pub wants_time_trace: bool,
    /// The uses of `-gencode`, `-arch` and `-code`.
    pub architectures: Vec<NvccFlag>,
    /// All other flags that decide the product, in their order and with options files read in.
    pub flags: Vec<NvccFlag>,
}

/// The words of a text, unless it has one of some characters, which nvcc reads otherwise than a shell does.
fn words_without(text: &str, doubtful: &[char]) -> Result<Vec<String>, String> {
    match text.chars().find(|c| doubtful.contains(c)) {
        Some(found) => Err(format!("nvcc has rules of its own for the `{found}` in it")),
        None => split_options(text),
    }
}

/// All flags that nvcc would obey: those of its variables and its arguments, with options files read in.
pub(super) fn all_flags(invocation: &Invocation) -> Result<Vec<NvccFlag>, String> {
    let variable = |name: &str| {
        let text = invocation.environment.get(name).map_or("", String::as_str);
        // nvcc keeps double quotes here, and takes them away in a file.
        words_without(text, &['"', '\'', '\\', '#']).map_err(|why| format!("cannot read {name}: {why}"))
    };
    let words =
        [variable("NVCC_PREPEND_FLAGS")?, invocation.arguments.clone(), variable("NVCC_APPEND_FLAGS")?].concat();
    let read = |path: &str| {
        let file = read_text(&invocation.folder.join(path)).map_err(|error| error.summary())?;
        words_without(&file.text, &['\'', '\\', '#'])
    };
    expand_options_files(NvccFlag::parse(words), read).map_err(|error| error.to_string())
}

/// What a flag asks nvcc to make, if it chooses a phase that makes one file of each source.
fn product_of(flag: &NvccFlag) -> Option<Product> {
    match flag.option()? {
        NvccOption::Makes(product) => Some(product),
        NvccOption::DeviceCompile | NvccOption::WholeProgramCompile => Some(Product::Object),
        _ => None,
    }
}

/// Whether a flag makes the host compiler print or write more than its product.
fn has_host_side_effect(flag: &NvccFlag) -> bool {
    let is_cukilns_own = |word: &str| word.strip_prefix('@') == Some(RESPONSE_FILE);
    flag.host_words().any(|word| HOST_SIDE_EFFECTS.iter().any(|start| word.starts_with(start)) && !is_cukilns_own(word))
}

/// Whether the shell on whose line nvcc puts a flag would change it.
fn has_shell_syntax(flag: &NvccFlag) -> bool {
    let is_unquoted = !flag.is_input() && matches!(flag.option(), None | Some(NvccOption::PassOn(_)));
    flag.words().any(|word| word.contains(SHELL_IN_QUOTES) || is_unquoted && word.contains(SHELL_UNQUOTED))
}

/// Why only the real nvcc can obey a flag, in a call that makes `product`.
fn obstacle(flag: &NvccFlag, product: Product) -> Option<String> {
    let why = match flag.option() {
        _ if flag.is_malformed() => "is not spelt as nvcc wants it",
        _ if product_of(flag).is_some_and(|other| other != product) => "asks for a second product",
        Some(NvccOption::OtherPhase) => "asks for something else than a compile",
        Some(NvccOption::Keep | NvccOption::TimeTrace | NvccOption::SideEffect) => "asks for more than the product",
        _ if has_host_side_effect(flag) => "asks the host compiler for more than the product",
        _ if flag.drops_line_markers() => "hides the source's headers from nvcc",
        Some(NvccOption::GpuArchitecture) if flag.value() == Some("native") => "depends on this machine's GPUs",
        _ if has_shell_syntax(flag) => "would be changed by nvcc's shell",
        _ => return None,
    };
    Some(format!("`{}` {why}", Vec::from_iter(flag.words()).join(" ")))
}

/// The way for a command line whose last input is `source`.
fn way(flags: &[NvccFlag], source: &str, product: Product) -> Way {
    if let Some(why) = flags.iter().find_map(|flag| obstacle(flag, product)) {
        return Way::PassThrough(why);
    }
    if flags.iter().filter(|flag| flag.is_input()).count() > 1 {
        return Way::PassThrough("it has several inputs".to_owned());
    }
    if NvccFlag::include(flags, NvccOption::DependencyFile) && !NvccFlag::include(flags, NvccOption::Dependencies) {
        return Way::PassThrough("it has `-MF` without `-MD`".to_owned());
    }
    let is_cuda = match NvccFlag::last_value(flags, NvccOption::Language) {
        _ if source == "-" || source.starts_with("/dev/") => {
            return Way::PassThrough("its source is no file".to_owned());
        }
        Some(language) => language == "cu",
        None if source.ends_with(".cu") => true,
        None if HOST_SOURCES.iter().any(|ending| source.ends_with(ending)) => false,
        None => return Way::PassThrough(format!("`{source}` is no CUDA, C or C++ source")),
    };
    match (is_cuda, product) {
        (true, Product::Object) => Way::Split,
        (true, _) | (false, Product::Object) => Way::Whole,
        (false, _) => Way::PassThrough(format!("`{source}` has no device code")),
    }
}

/// Where nvcc puts a product: at `-o`, or else under the source's name in `-odir` or the working folder.
fn output(flags: &[NvccFlag], source: &str, product: Product) -> String {
    if let Some(given) = NvccFlag::last_value(flags, NvccOption::Output) {
        return given.to_owned();
    }
    let folder = Path::new(NvccFlag::last_value(flags, NvccOption::OutputFolder).unwrap_or_default());
    let name = Path::new(source).file_name().unwrap_or_default();
    folder.join(name).with_extension(product.extension()).display().to_string()
}

/// Whether a flag has a say in the content of the product.
fn decides_product(flag: &NvccFlag) -> bool {
    use NvccOption::*;
    let names_a_file = matches!(flag.option(), Some(Output | OutputFolder | DependencyFile | DependencyTarget));
    !names_a_file && !matches!(flag.option(), Some(Dependencies | PhonyTargets | Threads | TimeTrace))
}

/// A file that an invocation writes device code to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceOutput {
    /// The inputs that it is made of, with spaces between.
    pub source: String,
    pub path: String,
}

/// The files that any invocation would write device code to, also one that has several inputs or links.
///
/// There is none if it compiles no device code.
pub(crate) fn device_outputs(invocation: &Invocation) -> Vec<DeviceOutput> {
    let flags = all_flags(invocation).unwrap_or_else(|_| NvccFlag::parse(&invocation.arguments));
    let links = |flag: &NvccFlag| matches!(flag.name(), "dlink" | "device-link" | "link" | "lib" | "run");
    if flags.iter().any(|flag| flag.is(NvccOption::OtherPhase) && !links(flag)) {
        return Vec::new();
    }
    let product = flags.iter().rev().find_map(product_of);
    // Under link-time optimisation, it is the link that makes the machine code.
    let optimises_link = product.is_none() && NvccFlag::include(&flags, NvccOption::LinkTimeOptimization);
    let takes_all = optimises_link || NvccFlag::last_value(&flags, NvccOption::Language) == Some("cu");
    let inputs = flags.iter().filter(|flag| flag.is_input()).map(NvccFlag::spelling);
    let sources: Vec<_> =
        inputs.filter(|input| takes_all || input.ends_with(".cu") || input.ends_with(".ptx")).collect();
    match product {
        _ if sources.is_empty() => Vec::new(),
        Some(product) => {
            let of =
                |source: &&str| DeviceOutput { source: (*source).to_owned(), path: output(&flags, source, product) };
            sources.iter().map(of).collect()
        }
        None => {
            let path = NvccFlag::last_value(&flags, NvccOption::Output).unwrap_or("a.out").to_owned();
            vec![DeviceOutput { source: sources.join(" "), path }]
        }
    }
}

/// How many architectures the real nvcc would compile at once for an invocation, as `--threads` lets it.
pub(crate) fn passes_at_once(invocation: &Invocation) -> usize {
    let flags = all_flags(invocation).unwrap_or_default();
    let architectures = flags.iter().filter(|flag| flag.chooses_images()).count().max(1);
    match NvccFlag::last_value(&flags, NvccOption::Threads).and_then(|number| number.parse().ok()) {
        None => 1,
        // It stands for all CPUs.
        Some(0) => architectures,
        Some(threads) => architectures.min(threads),
    }
}

impl Call {
    /// Reads an invocation. The error says why it is no compile at all, and so must be passed through.
    pub fn read(invocation: &Invocation) -> Result<Self, String> {
        let mut flags = all_flags(invocation)?;
        let Some(product) = flags.iter().rev().find_map(product_of) else {
            return Err("it compiles nothing to an object, to PTX, to a cubin or to a fatbin".to_owned());
        };
        let source_at = flags.iter().rposition(NvccFlag::is_input).ok_or("it has no source")?;
        let source = flags[source_at].spelling().to_owned();
        let way = way(&flags, &source, product);
        let output = output(&flags, &source, product);
        let dependency_file = DependencyFile::asked_for(&flags, &output);
        let wants_time_trace = NvccFlag::include(&flags, NvccOption::TimeTrace);

        flags.remove(source_at);
        flags.retain(|flag| decides_product(flag) && !flag.is(NvccOption::Makes(product)));
        let (architectures, flags) = flags.into_iter().partition(NvccFlag::chooses_images);
        Ok(Self { way, source, product, output, dependency_file, wants_time_trace, architectures, flags })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::strings;

    fn invocation(arguments: impl IntoIterator<Item = impl ToString>) -> Invocation {
        let (program, folder) = ("nvcc".to_owned(), "/nonexistent".into());
        Invocation { program, folder, arguments: strings(arguments), environment: Default::default() }
    }

    fn read(line: &str) -> Result<Call, String> {
        Call::read(&invocation(line.split(' ')))
    }

    fn line(flags: &[NvccFlag]) -> String {
        NvccFlag::command_line(flags).join(" ")
    }

    #[test]
    fn the_calls_of_torch_and_cmake_are_split() {
        let torch = "-MD -MF /b/x.o.d -I/t -c -c /abs/x.cu -o /b/x.o --compiler-options '-fPIC' -gencode=arch=compute_90,code=sm_90 -t 4";
        let call = read(torch).unwrap();
        assert_eq!((&call.way, &*call.source, &*call.output), (&Way::Split, "/abs/x.cu", "/b/x.o"));
        assert_eq!(line(&call.flags), "-I/t --compiler-options '-fPIC'");
        assert_eq!(line(&call.architectures), "-gencode=arch=compute_90,code=sm_90");
        assert_eq!(call.dependency_file.unwrap().path, "/b/x.o.d");

        let call =
            read("-forward-unknown-to-host-compiler -ccbin g++ -MD -MT t -MF d -x cu -dc ../k.cpp -o k.o").unwrap();
        assert_eq!((&call.way, &*call.source), (&Way::Split, "../k.cpp"));
        assert_eq!(line(&call.flags), "-forward-unknown-to-host-compiler -ccbin g++ -x cu -dc");
    }

    #[test]
    fn each_call_gets_its_way_and_its_output() {
        for (line, way, output) in [
            ("-c src/a.b.cu", Way::Split, "a.b.o"),
            ("--device-w a.cu -odir out", Way::Split, "out/a.o"),
            ("-c a.cu -odir out -o=x.o", Way::Split, "x.o"),
            ("-ptx a.cu", Way::Whole, "a.ptx"),
            ("--cubin -arch sm_80 a.cu", Way::Whole, "a.cubin"),
            ("-c a.cpp", Way::Whole, "a.o"),
            ("-c a.cu -x c++", Way::Whole, "a.o"),
        ] {
            let call = read(line).unwrap();
            assert_eq!((call.way, &*call.output), (way, output), "{line}");
        }
    }

    #[test]
    fn what_cannot_be_cached_is_passed_through_with_its_reason() {
        for (line, reason) in [
            ("--version", "compiles nothing"),
            ("-E a.cu", "compiles nothing"),
            ("a.o b.o -o program", "compiles nothing"),
            ("-c", "no source"),
            ("-c a.cu b.cu", "several inputs"),
            ("-c -x cu -", "no file"),
            ("-c a.ptx", "no CUDA, C or C++ source"),
            ("-c -ptx a.cu", "second product"),
            ("-c a.cu --dryrun", "something else"),
            ("--keep --keep-dir tmp -v -c a.cu", "`--keep` asks for more"),
            ("-c a.cu -Xcompiler=-O2,-v", "host compiler"),
            ("-c a.cu -forward-unknown-opts -gsplit-dwarf", "host compiler"),
            ("-c a.cu -Xcompiler=-Wa,-adhln=a.lst", "host compiler"),
            ("-c a.cpp -Xcompiler=-Wp,-P", "hides the source's headers"),
            ("-c a.cu -Xcompiler @host.rsp", "host compiler"),
            ("-c a.cu -Xcompiler -fprofile-use", "host compiler"),
            ("-c a.cu -Xcompiler=-isystem,~/inc", "shell"),
            ("-ptx a.cpp", "no device code"),
            ("-c a.cu -arch=native", "GPUs"),
            ("-c a.cu -DA=$HOME", "shell"),
            ("-c a.cu --arch=sm_80", "not spelt"),
            ("-c a.cu -o", "not spelt"),
            ("-c a.cu -MF a.d", "without `-MD`"),
            ("-c a.cu -optf absent.txt", "absent.txt"),
        ] {
            match read(line) {
                Err(why) | Ok(Call { way: Way::PassThrough(why), .. }) => {
                    assert!(why.contains(reason), "{line}: {why}")
                }
                Ok(call) => panic!("{line}: {call:?}"),
            }
        }
    }

    #[test]
    fn variables_and_options_files_stand_where_nvcc_reads_them() {
        let folder = tempfile::tempdir().unwrap();
        fs_err::write(folder.path().join("outer"), "-I\"a b\"\r\n-optf inner -c\r\n").unwrap();
        fs_err::write(folder.path().join("inner"), "-DB a.cu").unwrap();
        let mut invocation =
            Invocation { folder: folder.path().into(), ..invocation(["--options-file", "outer", "-DC"]) };
        let variables = [("NVCC_PREPEND_FLAGS", "-DA"), ("NVCC_APPEND_FLAGS", "-DD")];
        invocation.environment.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let call = Call::read(&invocation).unwrap();
        assert_eq!(NvccFlag::command_line(&call.flags), ["-DA", "-Ia b", "-DB", "-DC", "-DD"]);

        for (text, reason) in [("-optf outer", "circle"), ("-DB='x y' a.cu", "`'`")] {
            fs_err::write(folder.path().join("inner"), text).unwrap();
            assert!(Call::read(&invocation).unwrap_err().contains(reason), "{text}");
        }
        invocation.environment.insert("NVCC_APPEND_FLAGS".to_owned(), "-DX=\"text\"".to_owned());
        assert!(Call::read(&invocation).unwrap_err().contains("NVCC_APPEND_FLAGS"));
    }

    proptest! {
        #[test]
        fn no_command_line_panics(words in prop::collection::vec("-{0,2}(c|o|x|MD|MF|odir|arch|optf|é|a\\.cu|\\.\\.)?=?.{0,2}", 0..8)) {
            drop(Call::read(&invocation(words)));
        }

        #[test]
        fn the_order_of_the_flags_decides_only_their_own(
            groups in Just(vec!["-c", "a.cu", "-o b.o", "-MD", "-arch sm_80", "-D A", "-Xptxas -v", "-maxrregcount 64"]).prop_shuffle()
        ) {
            let call = read(&groups.join(" ")).unwrap();
            prop_assert_eq!((&call.way, &*call.source, &*call.output), (&Way::Split, "a.cu", "b.o"));
            prop_assert_eq!(line(&call.architectures), "-arch sm_80");
            let kept: Vec<_> = groups.into_iter().filter(|group| ["-D", "-X", "-max"].iter().any(|start| group.starts_with(start))).collect();
            prop_assert_eq!(line(&call.flags), kept.join(" "));
        }
    }
}
