//! Follows the guides of the manual, as a reader would.
//!
//! Each command of a `console` block is run, and must print the lines below it, in their order. A command that must fail
//! ends in `# exits with N`. A `toml` block that opens with a file's name as a comment is written to that file.

use std::path::Path;

use regex::{Captures, Regex};

use crate::support::*;

/// Runs a command with the folder and the variables that the last one left in the file `$0`.
const IN_SAME_SHELL: &str = r#"source "$0"; eval "$1" 2>&1; status=$?
{ printf 'cd %q\n' "$PWD"; export -p; } > "$0"; exit $status"#;

/// The pattern of a line that a guide shows. Times, sizes and counts other than 0 may differ, and `…` is any text.
fn pattern_of(shown: &str) -> Regex {
    let time = r"(?:\d+ min )?[\d.]+ s\b";
    let size = r"[\d.]+ [KMG]iB|[1-9]\d* B\b";
    let varying = Regex::new(&format!(
        r"(?<saving>, saving .*)|(?<time>{time})|(?<size>{size})|[1-9]\d* (?<counted>step|cached|fetched)s?|(?<any>…)|(?<gap> +)|."
    ))
    .unwrap();
    let pattern = varying.replace_all(shown.trim(), |found: &Captures| {
        let fixed = [("saving", ""), ("time", time), ("size", size), ("any", ".*"), ("gap", " +")];
        match (fixed.iter().find(|(name, _)| found.name(name).is_some()), found.name("counted")) {
            (Some((_, pattern)), _) => format!("(?:{pattern})"),
            (None, Some(counted)) => format!(r"[1-9]\d* {}s?", counted.as_str()),
            (None, None) => regex::escape(&found[0]),
        }
    });
    Regex::new(&format!("^ *{pattern}(?:, saving .*)?$")).unwrap()
}

/// A reader with a copy of the examples, cukiln, and an active Python environment that has torch.
struct Reader {
    project: Project,
}

impl Reader {
    /// The cache is shared with other guides, so that what several of them build is compiled once.
    fn new() -> Self {
        Self::with_cache(Some(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")))
    }

    fn with_cache(cache: Option<&Path>) -> Self {
        let project = Project::empty_in("checkout");
        let saxpy = Project::copy_of(&repository().join("kernels/saxpy"));
        std::fs::create_dir(project.path("kernels")).unwrap();
        std::fs::rename(&saxpy.root, project.path("kernels/saxpy")).unwrap();

        let python = clean_environment(&project, "environment");
        let programs = python.parent().unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_cukiln"), programs.join("cukiln")).unwrap();
        let mut state = format!("export PATH={programs:?}:$PATH VIRTUAL_ENV={:?}\n", programs.parent().unwrap());
        state.extend(cache.map(|folder| format!("export CUKILN_CACHE_DIR={folder:?}\n")));
        project.write("../shell", state);
        Self { project }
    }

    fn run(&self, line: &str) -> Ran {
        self.project.command("bash").args(["-c", IN_SAME_SHELL]).arg(self.project.beside("shell")).arg(line).ran()
    }

    fn check(&self, command: &str, shown: &str) {
        let status = command.split_once("# exits with ").map_or(0, |(_, status)| status.parse().unwrap());
        let ran = self.run(command);
        assert_eq!(ran.status, Some(status), "{command}\n{}", ran.stdout);
        let mut printed = ran.stdout.lines();
        for line in shown.lines().filter(|line| !["", "…"].contains(&line.trim())) {
            let pattern = pattern_of(line);
            assert!(
                printed.any(|line| pattern.is_match(line)),
                "`{command}` does not print\n{line}\nbut\n{}",
                ran.stdout
            );
        }
    }

    fn follow(self, guide: &str) -> Self {
        let page = std::fs::read_to_string(repository().join(format!("docs/guides/{guide}.md"))).unwrap();
        let mut commands = 0;
        for block in page.split("```").skip(1).step_by(2) {
            if let Some(session) = block.strip_prefix("console") {
                for step in session.split("\n$ ").skip(1) {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    self.check(command, shown);
                    commands += 1;
                }
            } else if let Some((file, text)) = block.strip_prefix("toml\n# ").and_then(|rest| rest.split_once('\n'))
                && file.ends_with(".toml")
            {
                self.check(&format!("cat > {file} <<'END'\n{text}END"), "");
            }
        }
        assert!(commands > 0, "{guide} has no command");
        self
    }
}

#[test]
fn a_shown_line_matches_other_times_and_no_other_facts() {
    let pattern = pattern_of("Built 2 variants in 17 s: 0 steps run, 9 cached, saving 5.4 s");
    assert!(pattern.is_match("Built 2 variants in 1 min 05 s: 0 steps run, 31 cached"));
    assert!(!pattern.is_match("Built 2 variants in 17 s: 3 steps run, 9 cached"));
    assert!(!pattern.is_match("Built 2 variants in 17 s: 0 steps run, 0 cached"));
    assert!(!pattern.is_match("Built 1 variants in 17 s: 0 steps run, 9 cached"));
    assert!(!pattern_of("  scale  8.0 9.0").is_match("  scale  8.0 9.0+PTX"));
}

#[test]
fn speed_up_a_build() {
    Reader::with_cache(None).follow("speed-up-a-build");
}

#[test]
fn publish_wheels() {
    Reader::new().follow("publish-wheels");
}

#[test]
fn new_extension() {
    let reader = Reader::new().follow("new-extension");
    reader.check("cukiln plan --strict && cukiln plan --strict ../my-kernel", "");
    reader.check("cukiln init . --pybind11 # exits with 2", "error: … exists already");
    reader.check("cukiln init ../my-kernel --pybind11 # exits with 2", "error: … holds a Hub kernel already");
}

#[test]
fn convert_setup_py() {
    Reader::new().follow("convert-setup-py");
}

#[test]
fn publish_to_the_hub() {
    Reader::new().follow("publish-to-the-hub");
}

#[test]
fn one_gpu() {
    let reader = Reader::new().follow("one-gpu");
    let package = "torch-ext/my_kernel";
    reader.check(
        &format!("echo 'LIVE = 7' > {package}/later.py; echo 'from .later import *' >> {package}/__init__.py"),
        "",
    );
    reader.check("cd / && python -c 'import my_kernel; print(my_kernel.LIVE)'", "7");
}

#[test]
fn share_a_cache() {
    let reader = Reader::new().follow("share-a-cache");
    let elsewhere = reader.run("CUKILN_CACHE_DIR=$PWD/../empty cukiln build --variant '*cu130*' --json --quiet");
    assert_eq!(elsewhere.steps(), "");
}

#[test]
fn offline() {
    Reader::new().follow("offline");
}

#[test]
fn nix() {
    Reader::new().follow("nix");
}
