//! Where S3 requests go, by AWS's variables and by the profile in its two files, in the order of AWS's own tools.

use std::collections::HashMap;
use std::path::PathBuf;

use ini::{Ini, ParseOption};
use url::Url;

use crate::error::{Diagnostic, Result};
use crate::text_file::read_text;
use crate::util::env;

/// What AWS's own tools assume, and what most other stores accept.
const DEFAULT_REGION: &str = "us-east-1";
/// OpenDAL puts the region into it. Left to itself, it would take an empty variable for an endpoint.
const DEFAULT_ENDPOINT: &str = "https://s3.amazonaws.com";

/// The settings of one section. One below a line such as `s3 =` also has a key such as `s3.endpoint_url`.
type Section = HashMap<String, String>;

/// The sections of one of AWS's files, by their titles. A file that is not there has none.
fn read_file(variable: &str, name: &str) -> Result<HashMap<String, Section>> {
    let home = dirs::home_dir().unwrap_or_default();
    let given = env(variable).map(|path| path.strip_prefix("~/").map_or(PathBuf::from(&path), |rest| home.join(rest)));
    let path = given.unwrap_or_else(|| home.join(".aws").join(name));
    if !path.is_file() {
        return Ok(HashMap::new());
    }
    // The text holds credentials, so no message may quote it.
    let unreadable = || {
        let mistake = Diagnostic::new(format!("cannot read AWS's settings in `{}`", path.display()));
        mistake.help("it must be an INI file in UTF-8; `aws configure list` shows what is wrong").input()
    };
    let text = read_text(&path).map_err(|_| unreadable())?.text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let options = ParseOption { enabled_escape: false, enabled_quote: false, ..ParseOption::default() };
    let mut sections = HashMap::<String, Section>::new();
    for (title, settings) in &Ini::load_from_str_opt(&text, options).map_err(|_| unreadable())? {
        let words = shlex::split(title.unwrap_or_default()).unwrap_or_default();
        let section = sections.entry(words.join(" ")).or_default();
        let mut service = None;
        for (key, value) in settings {
            let key = key.to_lowercase();
            if value.is_empty() {
                service = Some(key);
                continue;
            }
            section.extend(service.as_ref().map(|service| (format!("{service}.{key}"), value.to_owned())));
            section.entry(key).or_insert(value.to_owned());
        }
    }
    Ok(sections)
}

/// The region and the address of the store.
pub(super) struct AwsSettings {
    pub region: String,
    pub endpoint: Url,
}

impl AwsSettings {
    pub fn read() -> Result<Self> {
        let name = env("AWS_PROFILE").unwrap_or("default".to_owned());
        let config = read_file("AWS_CONFIG_FILE", "config")?;
        let credentials = read_file("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
        let unprefixed = config.get(&name).filter(|_| name == "default");
        let sections = [credentials.get(&name), config.get(&format!("profile {name}")), unprefixed];
        if name != "default" && sections.iter().all(Option::is_none) {
            let mistake = Diagnostic::new(format!("AWS_PROFILE names `{name}`, which AWS's files do not have"));
            return Err(mistake
                .help(format!("add `[profile {name}]` to ~/.aws/config, or unset the variable"))
                .input());
        }
        let profile = |key: &str| sections.iter().flatten().find_map(|section| section.get(key).cloned());
        let of_services = || config.get(&format!("services {}", profile("services")?))?.get("s3.endpoint_url").cloned();

        let ignores = env("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").or_else(|| profile("ignore_configured_endpoint_urls"));
        let endpoint = env("AWS_ENDPOINT_URL_S3")
            .or_else(|| env("AWS_ENDPOINT_URL"))
            .or_else(of_services)
            .or_else(|| profile("s3.endpoint_url"))
            .or_else(|| profile("endpoint_url"))
            .filter(|_| !ignores.is_some_and(|text| text.eq_ignore_ascii_case("true")))
            .unwrap_or(DEFAULT_ENDPOINT.to_owned());
        let endpoint = if endpoint.contains("://") { endpoint } else { format!("https://{endpoint}") };
        let endpoint = endpoint.parse().map_err(|error| {
            let help = "check AWS_ENDPOINT_URL, and `endpoint_url` in the profile";
            Diagnostic::new(format!("the endpoint for S3 is not a URL: {error}")).help(help).input()
        })?;
        let region = env("AWS_REGION").or_else(|| env("AWS_DEFAULT_REGION")).or_else(|| profile("region"));
        Ok(Self { region: region.unwrap_or(DEFAULT_REGION.to_owned()), endpoint })
    }
}
