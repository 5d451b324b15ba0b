//! The page at an index's root, which tells each torch and CUDA the commands that install its wheels.

use std::collections::BTreeMap;

use pep440_rs::Version;

use crate::util::{escape_html, join};

const TEMPLATE: &str = include_str!("front_page.html");
/// It stands for the root's address, which only the reader's browser knows.
const ADDRESS: &str = "<span class=\"address\">ADDRESS_OF_THIS_PAGE/</span>";

/// `torchstable2.10-cu130` gives "torch 2.10 or newer, CUDA 13.0". A name of another form stays as it is.
fn title(pair: &str) -> String {
    let in_words = || {
        let (framework, backend) = pair.rsplit_once('-')?;
        let (name, version) = framework.split_at(framework.find(|c: char| c.is_ascii_digit())?);
        let framework = match name {
            "torch" => format!("torch {version}"),
            "torchstable" => format!("torch {version} or newer"),
            "tvmffi" => format!("tvm-ffi {version} or newer"),
            _ => return None,
        };
        let backend = match backend.strip_prefix("cu").and_then(|digits| digits.parse::<u32>().ok()) {
            Some(number) => format!("CUDA {}.{}", number / 10, number % 10),
            None => backend.to_uppercase(),
        };
        Some(format!("{framework}, {backend}"))
    };
    in_words().unwrap_or_else(|| pair.to_owned())
}

/// The version that an installer would choose among some wheels: the newest release, or else the newest of any kind.
fn newest<'a>(files: impl Iterator<Item = &'a String>) -> Option<Version> {
    let versions = files.filter_map(|file| file.split('-').nth(1)?.parse::<Version>().ok());
    versions.max_by_key(|version| (version.is_stable(), version.clone()))
}

/// A word as a shell reads it back, and as a page shows it.
fn shell_word(text: &str) -> String {
    escape_html(&shlex::try_quote(text).unwrap_or_default())
}

/// The whole version is named, so that no package of that name on the default index can take its place.
fn commands(pair: &str, project: &str, version: &Version) -> String {
    let index = format!("{ADDRESS}{}", shell_word(pair));
    let wanted = shell_word(&format!("{project}=={version}"));
    let name = escape_html(project);
    format!(
        "<p>Install {name} with pip:</p>\n<pre>pip install --no-deps --index-url {index} {wanted}\npip install {wanted}</pre>\n\
         <p>Or with uv:</p>\n<pre>uv pip install --index {index} {wanted}</pre>\n"
    )
}

/// `pairs` holds the wheels' file names, by their pair of torch and CUDA and then by their project.
pub(super) fn text<T>(pairs: &BTreeMap<String, BTreeMap<String, BTreeMap<String, T>>>) -> String {
    let sections = pairs.iter().map(|(pair, projects)| {
        let blocks = projects.iter().filter_map(|(name, files)| Some(commands(pair, name, &newest(files.keys())?)));
        format!("<h2><a href=\"{}/\">{}</a></h2>\n{}", escape_html(pair), escape_html(&title(pair)), join(blocks, ""))
    });
    TEMPLATE.trim_end().replace("@sections@\n", &join(sections, ""))
}
