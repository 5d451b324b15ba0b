//! Which servers to use, and how. It comes from the caller alone: no file of a project can name a server.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::error::{Diagnostic, Error, Result};
use crate::util::redact;

const DEFAULT_JOBS: usize = 200;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

const CACHE_FORMS: &str = "write file:///folder, s3://bucket/prefix, https://host/path or grpcs://host/instance";
const EXECUTOR_FORMS: &str = "write grpcs://host/instance, or grpc://host:port for a server without TLS";

/// A remote cache and a remote executor. The default is neither.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// The URL of a cache behind the local one.
    pub cache: Option<String>,
    /// Whether results are also written to it.
    pub writes_cache: bool,
    /// The URL of a server of the Remote Execution API.
    pub executor: Option<String>,
    /// How many steps may run there at once, in place of 200.
    pub jobs: Option<usize>,
    /// Each `NAME=VALUE` is sent with every HTTP and gRPC request. It is refused where those go to two servers.
    pub headers: Vec<String>,
    /// Each `NAME=VALUE` is sent to the cache alone.
    pub cache_headers: Vec<String>,
    /// Each `NAME=VALUE` is sent to the executor alone.
    pub executor_headers: Vec<String>,
    /// Whether credentials may go to another machine without TLS.
    pub insecure: bool,
    /// Each `NAME=VALUE` is a platform property that a worker must have.
    pub properties: Vec<String>,
    /// How long a server may be silent, in place of 20 seconds.
    pub timeout: Option<Duration>,
}

/// It leaves out the credentials.
impl fmt::Debug for RemoteOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteOptions")
            .field("cache", &self.cache.as_deref().map(redact))
            .field("writes_cache", &self.writes_cache)
            .field("executor", &self.executor.as_deref().map(redact))
            .finish_non_exhaustive()
    }
}

/// The text of a bad value is never quoted, since it may be a secret in the wrong place.
fn bad_value(flag: &str, why: &str, help: &str) -> Error {
    let variable = format!("CUKILN_{}", flag.to_uppercase().replace('-', "_"));
    Diagnostic::new(format!("`--{flag}` ({variable}) {why}")).help(help).input()
}

/// Either may hold a credential.
fn has_user_or_query(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some() || url.query().is_some()
}

fn parse_url(text: &str, flag: &str, schemes: &[&str], forms: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| bad_value(flag, &format!("is not a URL: {error}"), forms))?;
    let scheme = url.scheme();
    if !schemes.contains(&scheme) {
        return Err(bad_value(flag, "has an unknown scheme", forms));
    }
    if scheme == "file" && url.has_host() {
        return Err(bad_value(flag, "names a host, or a relative folder", "write file:///folder, with three slashes"));
    }
    if scheme != "file" && url.host_str().is_none_or(str::is_empty) {
        return Err(bad_value(flag, "has no host or bucket", forms));
    }
    if has_user_or_query(&url) && !scheme.starts_with("http") || scheme == "s3" && url.port().is_some() {
        let help = "give gRPC its credentials with `--remote-header`; S3 takes AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, \
                    AWS_REGION and AWS_ENDPOINT_URL";
        return Err(bad_value(flag, "has a user, a port or a query that would have no effect", help));
    }
    Ok(url)
}

/// A URL's path, as a bucket's prefix or an instance's name.
pub(super) fn plain_path(url: &Url) -> String {
    percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy().into_owned()
}

/// Whether a cache is sent the user's headers.
fn takes_headers(url: &Url) -> bool {
    !["file", "s3"].contains(&url.scheme())
}

/// The host and the port that a URL leads to.
fn address(url: &Url) -> (Option<String>, u16) {
    let usual_port = if has_tls(url) { 443 } else { 80 };
    (url.host_str().map(str::to_lowercase), url.port().unwrap_or(usual_port))
}

fn has_tls(url: &Url) -> bool {
    ["https", "grpcs"].contains(&url.scheme())
}

/// Whether a URL names this machine, so that what is sent to it crosses no network.
pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn parse_headers(texts: &[String], flag: &str, headers: &mut HeaderMap) -> Result<()> {
    let example = "write it like `authorization=Bearer TOKEN`; the variable takes one on each line";
    let invalid = || bad_value(flag, "has a character that no header may have", example);
    for text in texts {
        let (name, value) = name_and_value(text, flag, example)?;
        let mut value = HeaderValue::from_str(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        headers.append(name.parse::<HeaderName>().map_err(|_| invalid())?, value);
    }
    Ok(())
}

fn name_and_value<'a>(text: &'a str, flag: &str, example: &str) -> Result<(&'a str, &'a str)> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim(), value.trim())),
        _ => Err(bad_value(flag, "is not NAME=VALUE", example)),
    }
}

impl RemoteOptions {
    /// Whether it names any server.
    pub(crate) fn is_used(&self) -> bool {
        self.cache.is_some() || self.executor.is_some()
    }

    fn has_folder_as_cache(&self) -> bool {
        self.cache_url().is_ok_and(|url| url.is_some_and(|url| url.scheme() == "file"))
    }

    pub(crate) fn needs_network(&self) -> bool {
        self.executor.is_some() || self.cache.is_some() && !self.has_folder_as_cache()
    }

    pub(crate) fn without_network(&self) -> Self {
        Self { cache: self.cache.clone().filter(|_| self.has_folder_as_cache()), executor: None, ..self.clone() }
    }

    /// The flags that are given, and that have no effect without a server that is not.
    pub(super) fn idle_flags(&self) -> Vec<&'static str> {
        let has_executor = self.executor.is_some();
        let cache_takes_headers = self.cache_url().is_ok_and(|url| url.as_ref().is_some_and(takes_headers));
        let flags = [
            ("`--remote-cache-mode write`", self.writes_cache && self.cache.is_none()),
            ("`--remote-jobs`", self.jobs.is_some() && !has_executor),
            ("`--remote-property`", !self.properties.is_empty() && !has_executor),
            ("`--remote-header`", !self.headers.is_empty() && !has_executor && !cache_takes_headers),
            ("`--remote-cache-header`", !self.cache_headers.is_empty() && !cache_takes_headers),
            ("`--remote-executor-header`", !self.executor_headers.is_empty() && !has_executor),
        ];
        flags.into_iter().filter_map(|(flag, is_idle)| is_idle.then_some(flag)).collect()
    }

    pub(super) fn cache_url(&self) -> Result<Option<Url>> {
        let schemes = ["file", "s3", "http", "https", "grpc", "grpcs"];
        self.cache.as_deref().map(|text| parse_url(text, "remote-cache", &schemes, CACHE_FORMS)).transpose()
    }

    pub(super) fn executor_url(&self) -> Result<Option<Url>> {
        let schemes = ["grpc", "grpcs"];
        self.executor.as_deref().map(|text| parse_url(text, "remote-executor", &schemes, EXECUTOR_FORMS)).transpose()
    }

    /// Refuses to send credentials where others on the network can read them.
    pub(super) fn check_private(&self, url: &Url) -> Result<()> {
        if self.insecure || has_tls(url) || is_loopback(url) {
            return Ok(());
        }
        let host = url.host_str().unwrap_or_default();
        let help = "use https:// or grpcs://; on a network that you trust, pass `--remote-insecure` or set \
                    CUKILN_REMOTE_INSECURE=true";
        Err(Diagnostic::new(format!("credentials would go to `{host}` without TLS")).help(help).input())
    }

    /// The headers for one server: those of `--remote-header`, and its `own` from `flag`.
    fn headers_for(&self, url: &Url, own: &[String], flag: &str) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if !takes_headers(url) {
            return Ok(headers);
        }
        if let Some((cache, executor)) = self.cache_url()?.filter(takes_headers).zip(self.executor_url()?)
            && !self.headers.is_empty()
            && address(&cache) != address(&executor)
        {
            let help = "give each header to its own server, with `--remote-cache-header` (CUKILN_REMOTE_CACHE_HEADER) or \
                        `--remote-executor-header` (CUKILN_REMOTE_EXECUTOR_HEADER)";
            return Err(bad_value(
                "remote-header",
                "would go to both the cache and the executor, which are two servers",
                help,
            ));
        }
        parse_headers(&self.headers, "remote-header", &mut headers)?;
        parse_headers(own, flag, &mut headers)?;
        if !headers.is_empty() || has_user_or_query(url) {
            self.check_private(url)?;
        }
        Ok(headers)
    }

    pub(super) fn headers_for_cache(&self, url: &Url) -> Result<HeaderMap> {
        self.headers_for(url, &self.cache_headers, "remote-cache-header")
    }

    pub(super) fn headers_for_executor(&self, url: &Url) -> Result<HeaderMap> {
        self.headers_for(url, &self.executor_headers, "remote-executor-header")
    }

    /// By name and then by value, as the API asks.
    pub(super) fn sorted_properties(&self) -> Result<Vec<(String, String)>> {
        let mut properties = Vec::new();
        for text in &self.properties {
            let (name, value) = name_and_value(text, "remote-property", "write it like `OSFamily=linux`")?;
            properties.push((name.to_owned(), value.to_owned()));
        }
        properties.sort();
        properties.dedup();
        Ok(properties)
    }

    pub(super) fn most_jobs(&self) -> usize {
        self.jobs.unwrap_or(DEFAULT_JOBS).clamp(1, u16::MAX.into())
    }

    pub(super) fn longest_silence(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_explained_and_never_quoted() {
        for (url, why) in [
            ("/mnt/SECRET", "is not a URL"),
            ("ftp://me:SECRET@host", "unknown scheme"),
            ("SECRET:8080", "unknown scheme"),
            ("file://SECRET/cache", "three slashes"),
            ("s3:///SECRET", "no host or bucket"),
            ("s3://key:SECRET@bucket", "AWS_ACCESS_KEY_ID"),
            ("grpcs://host?key=SECRET", "--remote-header"),
        ] {
            let options = RemoteOptions { cache: Some(url.to_owned()), ..RemoteOptions::default() };
            let error = options.cache_url().unwrap_err().to_string();
            assert!(
                error.contains(why) && !error.to_uppercase().contains("SECRET/") && !error.contains(url),
                "{error}"
            );
        }
        for header in ["authorization: SECRET", "authorization: SECRET==", "=SECRET", "key=SECRET\u{7}"] {
            let options = RemoteOptions { headers: vec![header.to_owned()], ..RemoteOptions::default() };
            let error =
                format!("{} {options:?}", options.headers_for_cache(&"https://host".parse().unwrap()).unwrap_err());
            assert!(error.contains("CUKILN_REMOTE_HEADER") && !error.contains("SECRET"), "{error}");
        }
    }

    #[test]
    fn credentials_need_tls_unless_they_stay_on_this_machine_or_the_user_says_so() {
        for (url, has_header, is_allowed) in [
            ("https://me:key@cache.example", true, true),
            ("grpcs://cache.example", true, true),
            ("http://cache.example", false, true),
            ("http://LOCALHOST:80", true, true),
            ("grpc://127.0.0.1:1", true, true),
            ("grpc://[::1]:1", true, true),
            ("s3://bucket", true, true),
            ("grpc://cache.example", true, false),
            ("http://127.0.0.1.example", true, false),
            ("http://me:key@cache.example", false, false),
            ("http://cache.example/?key=1", false, false),
        ] {
            let cache_headers = Vec::from_iter(has_header.then(|| "key=1".to_owned()));
            let options = RemoteOptions { cache_headers, ..RemoteOptions::default() };
            let url = url.parse().unwrap();
            assert_eq!(options.headers_for_cache(&url).is_ok(), is_allowed, "{url}");
            assert!(RemoteOptions { insecure: true, ..options }.headers_for_cache(&url).is_ok());
        }
    }

    #[test]
    fn values_are_taken_as_people_type_them() {
        let options = RemoteOptions {
            executor: Some(" GRPCS://host/team one/main/\r".to_owned()),
            headers: vec!["X-Key = a=b \r".to_owned()],
            properties: ["b=1", "a = 2", "a=1", "b=1"].map(String::from).into(),
            ..RemoteOptions::default()
        };
        let url = options.executor_url().unwrap().unwrap();
        assert_eq!((url.scheme(), &*plain_path(&url)), ("grpcs", "team one/main"));
        assert_eq!(options.headers_for_executor(&url).unwrap()["x-key"], "a=b");
        assert_eq!(format!("{:?}", options.sorted_properties().unwrap()), r#"[("a", "1"), ("a", "2"), ("b", "1")]"#);
    }
}
