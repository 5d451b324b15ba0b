//! The manual says what the program does. `INSTA_UPDATE=always cargo test manual` rewrites the generated pages.

use std::collections::hash_map::{Entry, HashMap};
use std::fs;
use std::path::Path;

use crate::support::*;

#[track_caller]
fn is_current(path: &str, text: &str) {
    let path = repository().join(path);
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(&path, text).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == text,
        "{path:?} is stale; run `INSTA_UPDATE=always cargo test manual`"
    );
}

#[test]
fn the_schemas_are_current() {
    let schemas = [
        ("cukiln-toml", schemars::schema_for!(cukiln::config::Settings)),
        ("manifest", schemars::schema_for!(cukiln::manifest::Manifest)),
    ];
    for (name, schema) in schemas {
        is_current(&format!("docs/schemas/{name}.json"), &(serde_json::to_string_pretty(&schema).unwrap() + "\n"));
    }
}

/// That schema is written by hand. The reader lists the keys of a table when it meets one that it does not know.
#[test]
fn the_schema_of_tool_cukiln_has_the_keys_that_are_read() {
    let read = |name: &str| -> serde_json::Value {
        serde_json::from_slice(&fs::read(repository().join(format!("docs/schemas/{name}.json"))).unwrap()).unwrap()
    };
    let schema = read("tool-cukiln");
    let unknown = "zzzzzzzzzzzz = 1";
    for (definition, table) in [
        ("", "[tool.cukiln]"),
        ("Version", "[tool.cukiln.version]"),
        ("Extension", "[tool.cukiln.extension.a]"),
        ("Kernel", "[tool.cukiln.kernel.a]"),
        ("Condition", "[tool.cukiln.kernel.a.only]"),
        ("When", "[[tool.cukiln.kernel.a.when]]"),
        ("Generate", "[[tool.cukiln.generate]]"),
    ] {
        let project = Project::empty_in("project");
        project.write(
            "pyproject.toml",
            format!("[project]\nname = \"a\"\n{table}\n{unknown}\n[tool.cukiln.extension.b]\n"),
        );
        let stderr = project.cukiln("plan").fails(2, &["unknown key"]).stderr;
        let keys = stderr.split_once("choose from ").unwrap().1.split(';').next().unwrap();
        let described = if definition.is_empty() { &schema } else { &schema["$defs"][definition] };
        let mut described: Vec<_> = described["properties"].as_object().unwrap().keys().cloned().collect();
        // An extension reads this key only to say that `only` takes its place.
        described.extend((definition == "Extension").then(|| "cuda-minver".to_owned()));
        described.sort();
        assert_eq!(described.join(", "), keys, "{table}");
    }
    for (name, definition) in read("cukiln-toml")["$defs"].as_object().unwrap() {
        assert!(
            name == "SectionSettings" || schema["$defs"][name] == *definition,
            "copy `{name}` from cukiln-toml.json"
        );
    }
}

#[test]
fn the_reference_is_current_and_every_command_has_examples() {
    let (project, command) = (Project::new(""), cukiln::internals::command());
    let mut text = "# Commands\n\nThis page is generated from `--help`. Flags that several commands share are listed under the first.\n"
        .to_owned();
    let mut first_with = HashMap::new();
    for name in [""]
        .into_iter()
        .chain(command.get_subcommands().filter(|command| !command.is_hide_set()).map(|command| command.get_name()))
    {
        let help = project.cukiln(&format!("{name} --help")).ok().stdout;
        has(&help, &["Examples:", &format!("cukiln {name}")]);
        let title = format!("cukiln {name}").trim().to_owned();
        let mut shorten = |group: &str| match (first_with.entry(group.to_owned()), group.lines().next()) {
            (Entry::Occupied(first), Some(heading)) if heading != "Arguments:" && group.lines().count() > 2 => {
                format!("{heading} as for `{}`", first.get())
            }
            (entry, _) => {
                entry.or_insert(title.clone());
                group.to_owned()
            }
        };
        let groups: Vec<_> = help.split("\n\n").map(&mut shorten).collect();
        text += &format!("\n## {title}\n\n```text\n{}```\n", groups.join("\n\n"));
    }
    is_current("docs/reference/commands.md", &text);
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let outside_code = page.split("```").step_by(2).flat_map(str::lines);
    let headings =
        outside_code.filter_map(|line| line.strip_prefix('#')).map(|line| line.trim_start_matches('#').trim());
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    headings
        .map(|heading| heading.to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let docs = tree(&repository().join("docs")).into_keys().map(|path| Path::new("docs").join(path));
    let docs: Vec<_> = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect();
    let link = regex::Regex::new(r"\]\((?<file>[^:#)]*)(#(?<anchor>[^)]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in docs.iter().map(|path| path.as_path()).chain(["README.md", "CHANGELOG.md"].map(Path::new)) {
        let page = repository().join(page);
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found["file"].is_empty() { page.clone() } else { page.with_file_name(&found["file"]) };
            let has_anchor = |anchor: regex::Match| {
                anchors(&fs::read_to_string(&target).unwrap()).iter().any(|known| known == anchor.as_str())
            };
            if !target.exists() || !found.name("anchor").is_none_or(has_anchor) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");

    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    for page in docs {
        has(&readme, &[&format!("({})", page.display())]);
    }
}

#[test]
fn bash_completes_a_command() {
    let project = Project::new("");
    project.write("completions", project.cukiln("completions bash").ok().stdout);
    let script =
        "source ./completions; COMP_WORDS=(cukiln insp); COMP_CWORD=1; _cukiln cukiln insp cukiln; echo $COMPREPLY";
    assert_eq!(project.command("bash").args(["-c", script]).ok().stdout, "inspect\n");
}

/// The README's `console` blocks, as commands and the output shown for them.
#[test]
fn the_readme_shows_real_output() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    has(&readme, &["cargo run --release -- build kernels/tile-ops\n", "\ncargo test\n"]);
    let blocks: Vec<_> = readme
        .split("```console\n")
        .skip(1)
        .flat_map(|block| block.split("```").next().unwrap().split("$ cukiln ").skip(1))
        .collect();
    assert!(!blocks.is_empty());
    let project = Project::copy_of(&TILE_OPS.root);
    for (command, shown) in blocks.iter().map(|block| block.split_once('\n').unwrap()) {
        let ran = project
            .cukiln(&command.replace("kernels/tile-ops", "."))
            .env("CUKILN_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"))
            .ran();
        // A size follows the patch releases of the tools.
        let without_sizes = |text: &str| {
            text.split(' ')
                .filter(|word| {
                    !word.contains('.') || word.parse::<f32>().is_err() || word.len() - word.find('.').unwrap() != 3
                })
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(without_sizes(&ran.stdout), without_sizes(shown), "cukiln {command}\n{}", ran.stderr);
    }
}
