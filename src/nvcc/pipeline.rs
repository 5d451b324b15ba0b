//! Reads the steps that `nvcc --dryrun --keep` prints.
//!
//! A step's files are known by their extensions, never by their position, and are renamed by role. So the `cicc` of
//! one architecture has the same command whichever other architectures the file has.

use std::collections::{BTreeMap, BTreeSet};

use crate::capability::{Capability, Kind};

/// The stem of the empty file that the dry run is given. One dry run serves all sources with equal flags.
pub(super) const STEM: &str = "__cukiln_unit";
/// Stands for the source's path in a command.
pub(super) const SOURCE: &str = "\0source";

pub(super) const PREPROCESSED: &str = ".cukiln.ii";
pub(super) const HOST_CODE: &str = ".cukiln.host.cpp";
pub(super) const STUB: &str = ".cukiln.stub.c";
pub(super) const MODULE_ID: &str = ".cukiln.module_id";
pub(super) const PTX: &str = ".cukiln.ptx";
/// The device code that is left for link-time optimisation.
pub(super) const LTO_IR: &str = ".cukiln.linked.ltoir";
pub(super) const CUBIN: &str = ".cukiln.cubin";
pub(super) const FATBIN: &str = ".cukiln.fatbin";
/// The C that holds the fatbin, which the stubs include.
pub(super) const WRAPPER: &str = ".cukiln.fatbin.c";
pub(crate) const OBJECT: &str = ".cukiln.o";

/// How each of nvcc's files ends, and the name that it gets.
const ROLES: [(&str, &str); 14] = [
    (".cu", SOURCE),
    (".cpp4.ii", PREPROCESSED),
    (".cpp1.ii", PREPROCESSED),
    (".cudafe1.cpp", HOST_CODE),
    (".cudafe1.stub.c", STUB),
    (".cudafe1.c", ".cukiln.device.c"),
    (".cudafe1.gpu", ".cukiln.device.gpu"),
    (".module_id", MODULE_ID),
    (".ptx", PTX),
    (".ltoir", LTO_IR),
    (".cubin", CUBIN),
    (".fatbin.c", WRAPPER),
    (".fatbin", FATBIN),
    (".o", OBJECT),
];

/// How many characters of a step that is not understood an error quotes.
const QUOTED_LENGTH: usize = 60;

/// A program and its arguments.
type Command = Vec<String>;

/// The steps of one architecture.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Architecture {
    pub preprocess: Command,
    pub cicc: Command,
    pub ptxas: Option<Command>,
}

impl Architecture {
    /// Whether its `cicc` writes a file, which is [`PTX`] or [`LTO_IR`].
    pub fn writes(&self, file: &str) -> bool {
        has_word(&self.cicc, file)
    }
}

/// One of nvcc's steps, by what it is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    PreprocessHost,
    Cudafe,
    PreprocessDevice(Capability),
    Cicc(Capability),
    Ptxas(Capability),
    Fatbinary,
    Host,
}

/// The steps of one compile.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pipeline {
    pub preprocess: Command,
    pub cudafe: Command,
    pub architectures: BTreeMap<Capability, Architecture>,
    /// The architecture whose `cicc` writes the launch stubs that the host code includes.
    pub stub: Capability,
    /// Without its images.
    pub fatbinary: Command,
    /// In nvcc's order.
    pub images: Vec<(Kind, Capability)>,
    pub host: Command,
    /// What the host code is compiled with in place of [`WRAPPER`]. It takes a run of `fatbinary` to fill this in.
    pub wrapper: String,
    /// Where `cicc` finds libdevice.
    pub libdevice: Option<String>,
    /// The order in which nvcc would run the steps.
    pub order: Vec<Stage>,
}

fn program_name(command: &[String]) -> &str {
    command[0].rsplit('/').next().unwrap_or_default()
}

/// Whether a step's program is one of the toolkit's, and not gcc.
pub(super) fn is_nvidias(program: &str) -> bool {
    program.rsplit('/').next().is_some_and(|name| ["cicc", "cudafe++", "ptxas", "fatbinary"].contains(&name))
}

fn has_word(command: &[String], wanted: &str) -> bool {
    command.iter().any(|word| word == wanted)
}

/// The value in `option value`, or else in `option=value`.
fn value_of<'a>(command: &'a [String], option: &str) -> Option<&'a str> {
    let joined = || command.iter().find_map(|word| word.strip_prefix(option)?.strip_prefix('='));
    command.windows(2).find(|pair| pair[0] == option).map(|pair| &*pair[1]).or_else(joined)
}

fn file_ending<'a>(command: &'a [String], extension: &str) -> Option<&'a str> {
    command.iter().map(String::as_str).find(|word| word.starts_with(STEM) && word.ends_with(extension))
}

/// The command with its files named by [`ROLES`].
fn renamed(command: &[String]) -> Result<Command, String> {
    let rename = |word: &String| {
        let Some(at) = word.find(STEM) else { return Ok(word.clone()) };
        let (_, role) = ROLES
            .iter()
            .find(|(extension, _)| word.ends_with(extension))
            .ok_or_else(|| format!("the file `{}`", &word[at + STEM.len()..]))?;
        // `--orig_src_path_name` is absolute, and would carry the folder into the output.
        let prefix = if word.starts_with('/') { "" } else { &word[..at] };
        Ok(format!("{prefix}{role}"))
    };
    // The module id that nvcc makes up holds the absolute path, and at times the clock. A fixed one is supplied instead.
    command.iter().filter(|word| *word != "--gen_module_id_file").map(rename).collect()
}

/// Reads `kind=elf,sm=90a,file=…`. An image with any further field is not understood.
fn image(text: &str) -> Option<(Kind, Capability)> {
    let field = |name: &str| text.split(',').find_map(|part| part.strip_prefix(name));
    let kind = match field("kind=")? {
        "elf" => Kind::Sass,
        "ptx" => Kind::Ptx,
        "nvvm" => Kind::LtoIr,
        _ => return None,
    };
    if text.split(',').count() != 3 {
        return None;
    }
    let capability = field("sm=")?.parse().ok()?;
    Some((kind, capability))
}

fn missing(what: &str) -> String {
    format!("a compile without {what}")
}

/// What a dry run printed. A command is taken out once it is understood, so none may be left in the end.
struct DryRun<'a> {
    /// With their programs located.
    commands: Vec<Command>,
    variables: BTreeMap<&'a str, &'a str>,
}

impl<'a> DryRun<'a> {
    fn read(text: &'a str, locate: impl Fn(&str, &str) -> Option<String>) -> Result<Self, String> {
        let mut commands = Vec::new();
        let mut variables = BTreeMap::new();
        for line in text.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            if let Some((name, value)) = line.split_once('=')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            {
                variables.insert(name, value);
                continue;
            }
            if line.starts_with("rm ") || line.starts_with("-- Filter Dependencies --") {
                continue;
            }
            let unknown = || {
                let start: String = line.chars().take(QUOTED_LENGTH).collect();
                format!("the step `{}`", start.trim_end())
            };
            let variable = |name: &str| variables.get(name).copied().unwrap_or_default();
            let mut command = shlex::split(line).filter(|words| !words.is_empty()).ok_or_else(unknown)?;
            let program = command[0].replace("$CICC_PATH", variable("CICC_PATH"));
            command[0] = locate(&program, variable("PATH")).ok_or_else(unknown)?;
            commands.push(command);
        }
        Ok(Self { commands, variables })
    }

    /// Takes out the first command that is wanted.
    fn take(&mut self, is_wanted: impl Fn(&[String]) -> bool) -> Option<Command> {
        let at = self.commands.iter().position(|command| is_wanted(command))?;
        Some(self.commands.remove(at))
    }

    /// Takes out the preprocessor that writes the file which `reader` names with this extension.
    fn take_preprocessor(&mut self, reader: &[String], extension: &str) -> Option<Command> {
        let file = file_ending(reader, extension)?;
        self.take(|command| has_word(command, "-E") && value_of(command, "-o") == Some(file))
    }

    /// Takes out the steps before and after a `cicc`.
    fn take_architecture(&mut self, cicc: &[String]) -> Result<Architecture, String> {
        // This `cicc` opens the sources again, which a step of its own does not see.
        if has_word(cicc, "-show-src") {
            return Err("a cicc that quotes the source".to_owned());
        }
        let output = value_of(cicc, "-o").filter(|name| name.ends_with(".ptx") || name.ends_with(".ltoir"));
        let output = output.ok_or("a cicc that writes neither PTX nor LTO IR")?;
        let preprocess = self.take_preprocessor(cicc, ".cpp1.ii").ok_or_else(|| missing("a device preprocessor"))?;
        let ptxas = self.take(|command| program_name(command) == "ptxas" && has_word(command, output));
        let ptxas = ptxas.as_deref().map(renamed).transpose()?;
        Ok(Architecture { preprocess: renamed(&preprocess)?, cicc: renamed(cicc)?, ptxas })
    }
}

/// The program of a dry run's first step, and the `PATH` on which nvcc's shell would look for it.
pub(super) fn first_program(text: &str) -> Option<(String, String)> {
    let dry_run = DryRun::read(text, |program, _| Some(program.to_owned())).ok()?;
    Some((dry_run.commands.first()?[0].clone(), (*dry_run.variables.get("PATH")?).to_owned()))
}

/// The files that a dry run's preprocessors write, in nvcc's order.
pub(super) fn preprocessor_outputs(text: &str) -> Option<Vec<String>> {
    let dry_run = DryRun::read(text, |program, _| Some(program.to_owned())).ok()?;
    let preprocessors = dry_run.commands.iter().filter(|command| has_word(command, "-E"));
    Some(preprocessors.filter_map(|command| command.last().cloned()).collect())
}

fn is_fatbinary(command: &[String]) -> bool {
    program_name(command) == "fatbinary" && value_of(command, "--create").is_some()
}

fn is_host_compile(command: &[String]) -> bool {
    has_word(command, "-c") && value_of(command, "-x") == Some("c++") && file_ending(command, ".cudafe1.cpp").is_some()
}

fn capability_of(cicc: &[String]) -> Option<Capability> {
    value_of(cicc, "-arch")?.strip_prefix("compute_")?.parse().ok()
}

/// Reads `fatbinary`'s image options. Some step must make each image.
fn images(
    options: &[String],
    architectures: &BTreeMap<Capability, Architecture>,
) -> Result<Vec<(Kind, Capability)>, String> {
    let is_made = |(kind, capability): &(Kind, Capability)| {
        let Some(steps) = architectures.get(capability) else { return false };
        match kind {
            Kind::Ptx => steps.writes(PTX),
            Kind::LtoIr => steps.writes(LTO_IR),
            _ => steps.ptxas.as_ref().is_some_and(|ptxas| has_word(ptxas, CUBIN)),
        }
    };
    let mut images = Vec::new();
    for option in options {
        let image = option.strip_prefix("--image3=").and_then(image).filter(is_made);
        images.push(image.ok_or_else(|| format!("the image `{option}`"))?);
    }
    Ok(images)
}

impl Pipeline {
    /// `locate` finds a program on a `PATH`. An error names what was not understood.
    pub fn parse(text: &str, locate: impl Fn(&str, &str) -> Option<String>) -> Result<Self, String> {
        let mut dry_run = DryRun::read(text, locate)?;
        let all_commands = dry_run.commands.clone();
        let cudafe = dry_run.take(|command| program_name(command) == "cudafe++").ok_or_else(|| missing("cudafe++"))?;
        let preprocess =
            dry_run.take_preprocessor(&cudafe, ".cpp4.ii").ok_or_else(|| missing("a host preprocessor"))?;

        let mut architectures = BTreeMap::new();
        let mut stub = None;
        while let Some(cicc) = dry_run.take(|command| program_name(command) == "cicc") {
            let capability = capability_of(&cicc).ok_or("a cicc without an architecture")?;
            let steps = dry_run.take_architecture(&cicc)?;
            if architectures.insert(capability, steps).is_some() {
                return Err(format!("two cicc steps for {capability}"));
            }
            if value_of(&cicc, "--stub_file_name") == value_of(&cudafe, "--stub_file_name") {
                stub = Some(capability);
            }
        }

        let fatbinary = dry_run.take(is_fatbinary).ok_or_else(|| missing("fatbinary"))?;
        let host = dry_run.take(is_host_compile).ok_or_else(|| missing("a host compile"))?;
        if let Some(unknown) = dry_run.commands.first() {
            return Err(format!("the step `{}`", program_name(unknown)));
        }

        let (image_options, fatbinary): (Vec<_>, Command) =
            fatbinary.into_iter().partition(|word| word.starts_with("--image"));
        let mut pipeline = Self {
            images: images(&image_options, &architectures)?,
            preprocess: renamed(&preprocess)?,
            cudafe: renamed(&cudafe)?,
            stub: stub.ok_or_else(|| missing("launch stubs"))?,
            architectures,
            fatbinary: renamed(&fatbinary)?,
            host: renamed(&host)?,
            wrapper: String::new(),
            libdevice: dry_run.variables.get("NVVMIR_LIBRARY_DIR").map(|path| (*path).to_owned()),
            order: Vec::new(),
        };
        pipeline.order = all_commands.iter().filter_map(|command| pipeline.stage_of(command)).collect();
        Ok(pipeline)
    }

    /// Which of its steps a command of the dry run is.
    fn stage_of(&self, command: &[String]) -> Option<Stage> {
        if is_fatbinary(command) {
            return Some(Stage::Fatbinary);
        }
        let mut stages =
            vec![(&self.preprocess, Stage::PreprocessHost), (&self.cudafe, Stage::Cudafe), (&self.host, Stage::Host)];
        for (capability, steps) in &self.architectures {
            stages.push((&steps.preprocess, Stage::PreprocessDevice(*capability)));
            stages.push((&steps.cicc, Stage::Cicc(*capability)));
            stages.extend(steps.ptxas.as_ref().map(|ptxas| (ptxas, Stage::Ptxas(*capability))));
        }
        let command = renamed(command).ok()?;
        stages.into_iter().find(|(known, _)| **known == command).map(|(_, stage)| stage)
    }

    /// Whether any of its passes writes [`LTO_IR`].
    pub fn has_lto_ir(&self) -> bool {
        self.architectures.values().any(|steps| steps.writes(LTO_IR))
    }

    /// Every program that the steps start.
    pub fn programs(&self) -> Vec<String> {
        let device = self.architectures.values().flat_map(|steps| [&steps.cicc].into_iter().chain(&steps.ptxas));
        let all: BTreeSet<_> =
            device.chain([&self.cudafe, &self.fatbinary]).map(|command| command[0].clone()).collect();
        all.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shape of a dry run, with few of its flags.
    const STEPS: &str = r#"#$ CICC_PATH=nvvm/bin
#$ "gcc bin"/g++ -E "UNIT.cu" -o "UNIT.cpp4.ii"
#$ cudafe++ --orig_src_path_name "/project/UNIT.cu" --gen_c_file_name "UNIT.cudafe1.cpp" --stub_file_name "UNIT.cudafe1.stub.c" --gen_module_id_file "UNIT.cpp4.ii"
#$ g++ -D__CUDA_ARCH__=900 -o "UNIT.cpp1.ii" -E "UNIT.cu"
#$ "$CICC_PATH/cicc" -o "UNIT.ptx" --a-new-flag -arch compute_90a --stub_file_name "UNIT.cudafe1.stub.c" "UNIT.cpp1.ii"
#$ ptxas -arch=sm_90a "UNIT.ptx" -o "UNIT.cubin"
#$ fatbinary --create="UNIT.fatbin" "--image3=kind=elf,sm=90a,file=UNIT.cubin" --embedded-fatbin="UNIT.fatbin.c"
#$ rm UNIT.fatbin
#$ g++ -c -x c++ "UNIT.cudafe1.cpp" -o "out.o"
"#;

    fn parse(text: &str) -> Result<Pipeline, String> {
        Pipeline::parse(&text.replace("UNIT", STEM), |program, _| Some(program.to_owned()))
    }

    #[test]
    fn files_are_known_by_meaning_and_not_by_position() {
        let pipeline = parse(STEPS).unwrap();
        let cicc = &pipeline.architectures[&pipeline.stub].cicc;
        assert_eq!(
            cicc,
            &[
                "nvvm/bin/cicc",
                "-o",
                PTX,
                "--a-new-flag",
                "-arch",
                "compute_90a",
                "--stub_file_name",
                STUB,
                PREPROCESSED
            ]
        );
        assert_eq!(pipeline.cudafe[1..3], ["--orig_src_path_name", SOURCE]);
        assert_eq!(parse(&STEPS.replace("--a-new-flag", "UNIT.tilebc")).unwrap_err(), "the file `.tilebc`");
    }

    #[test]
    fn mutated_steps_never_panic() {
        let understood = |bytes: &[u8]| parse(&String::from_utf8_lossy(bytes)).is_ok();
        assert!(crate::nvcc::mutate::mutate("steps", &[STEPS.replace("UNIT", STEM).into()], 4000, understood) > 50);
    }
}
