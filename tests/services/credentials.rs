//! Credentials go only to the server that they are for, and a server's results only into builds that name it.

use std::collections::BTreeSet;

use crate::support::servers::{NO_PORT, SECRET, Server};
use crate::support::*;

/// The values of one header in the requests that a proxy has seen.
fn seen(proxy: &Server, methods: &[&str], header: &str) -> BTreeSet<String> {
    let requests = methods.iter().flat_map(|method| proxy.requests(method));
    requests.map(|request| request[header].as_str().unwrap_or("none").to_owned()).collect()
}

#[test]
fn each_of_two_servers_gets_its_own_header_and_its_results_serve_only_builds_that_name_it() {
    let Some(server) = Server::buildbox() else { return };
    let (cache, executor) = (server.behind("grpc", "none"), server.behind("grpc", "none"));
    let project = Project::quick("9.0");
    let (cache_flag, executor_flag) =
        (format!("--remote-cache {}", cache.url("grpc")), format!("--remote-executor {}", executor.url("grpc")));
    let build = |flags: &str| project.cukiln(&format!("build --json --section main {flags}"));
    let both = format!("{cache_flag} {executor_flag}");
    let refused =
        build(&format!("{both} --remote-header x-key={SECRET}")).fails(2, &["two servers", "--remote-cache-header"]);
    assert!(!refused.stderr.contains(SECRET) && !cache.path("requests").exists());

    let ran = build(&format!("{both} --remote-cache-header x-key=one"))
        .env("CUKILN_REMOTE_EXECUTOR_HEADER", "x-key=two")
        .ok();
    assert_eq!(ran.json()["steps"]["cicc"]["remote"], 1);
    let methods = ["GetCapabilities", "GetActionResult", "Execute"];
    assert_eq!([&cache, &executor].map(|proxy| Vec::from_iter(seen(proxy, &methods, "key"))), [["one"], ["two"]]);

    assert_eq!(build(&format!("{executor_flag} --offline")).ok().steps(), "");
    has(&build(&cache_flag).ok().steps(), &["cicc 1", "ptxas 1"]);
    assert_eq!(build("").ok().steps(), "");
}

#[test]
fn what_a_cache_gave_is_made_again_for_a_build_that_names_another_or_none() {
    let writer = Project::quick("9.0");
    let cache = |name: &str| format!("--section main --remote-cache file://{}", writer.beside(name).display());
    writer.build(&format!("{} --remote-cache-mode write", cache("shared")));
    for other in [format!("{} --remote-cache-mode write", cache("other")), "--section main".to_owned()] {
        let reader = writer.on_another_machine();
        assert_eq!(reader.build(&cache("shared")), "");
        assert_eq!(
            reader.cukiln(&format!("build --json {}/", cache("shared"))).ok().json()["steps"]["cicc"]["fetched"],
            0
        );
        has(&reader.build(&other), &["cicc 1", "ptxas 1"]);
    }
}

#[test]
fn credentials_without_tls_are_refused_before_anything_is_sent() {
    let project = Project::on_cpu();
    for flags in [
        format!("--remote-cache http://me:{SECRET}@cache.invalid"),
        format!("--remote-executor grpc://farm.invalid --remote-header x-key={SECRET}"),
        "--remote-cache s3://team".to_owned(),
    ] {
        let mut build = project.cukiln(&format!("build {flags}"));
        let ran = build
            .env("AWS_ENDPOINT_URL", "http://store.invalid")
            .fails(2, &[".invalid` without TLS", "--remote-insecure"]);
        assert!(!ran.stderr.contains(SECRET));
    }
}

#[test]
fn an_aws_profile_gives_the_region_and_the_endpoint() {
    let Some(server) = Server::seaweedfs() else { return };
    let keys = format!("aws_access_key_id = writer-{SECRET}\naws_secret_access_key = {SECRET}");
    let unused = format!("endpoint_url = http://127.0.0.1:{NO_PORT}");
    for (settings, region) in [
        ("region = eu-north-1\r\nendpoint_url = URL".to_owned(), ""),
        (
            format!(
                "region = other\n{unused}\nservices = own\n[services own]\nsqs =\n  {unused}\ns3 =\n  endpoint_url = URL"
            ),
            "eu-north-1",
        ),
    ] {
        let proxy = server.behind("http", "none");
        let project = Project::on_cpu();
        let settings = settings.replace("URL", &format!("http://127.0.0.1:{}", proxy.port));
        project.write(
            "../config",
            format!("[default]\n{unused}\n\n# The team's store.\n[profile team]\n{keys}\n{settings}\n"),
        );
        let build = |profile: &str| {
            let mut build = project.cukiln("build --remote-cache s3://team/cache --remote-cache-mode write");
            build
                .env("AWS_CONFIG_FILE", project.beside("config"))
                .env("AWS_PROFILE", profile)
                .env("AWS_REGION", region);
            // A request for AWS itself would end at this proxy. One for this machine must pass it by.
            build.envs(["HTTPS_PROXY", "HTTP_PROXY"].map(|name| (name, format!("http://127.0.0.1:{NO_PORT}"))));
            build
        };
        // The toolchains are fetched without the proxy.
        project.build("");
        build("team").ok().warns_once(&[]);
        let signatures = seen(&proxy, &["GET", "PUT"], "user");
        assert!(
            !signatures.is_empty() && signatures.iter().all(|user| user.contains("/eu-north-1/s3/")),
            "{signatures:?}"
        );
        build("teem").fails(2, &["AWS_PROFILE names `teem`"]);
    }
}
