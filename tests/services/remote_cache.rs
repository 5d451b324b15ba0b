//! A cache that machines share: in a folder, in SeaweedFS as S3 and as plain HTTP, and in buildbox-casd.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::servers::{NO_PORT, SECRET, Server, helper};
use crate::support::*;

const WRITE: &str = "--remote-cache-mode write";

/// How a build reaches a cache.
#[derive(Clone, Debug)]
struct Remote {
    url: String,
    variables: Vec<(&'static str, String)>,
}

impl Remote {
    fn at(url: String) -> Self {
        Self { url, variables: vec![("CUKILN_REMOTE_HEADER", format!("x-key={SECRET}"))] }
    }

    fn folder(path: &Path) -> Self {
        Self { url: url::Url::from_file_path(path).unwrap().into(), variables: Vec::new() }
    }

    fn bucket(port: u16, user: &str) -> Self {
        let variables = vec![
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")),
            ("AWS_ACCESS_KEY_ID", format!("{user}-{SECRET}")),
            ("AWS_SECRET_ACCESS_KEY", SECRET.to_owned()),
        ];
        Self { url: "s3://team/a prefix".to_owned(), variables }
    }

    fn of(scheme: &str, port: u16) -> Self {
        match scheme {
            "s3" => Self::bucket(port, "writer"),
            "http" => Self::at(format!("http://127.0.0.1:{port}/open/cache")),
            _ => Self::at(format!("grpc://127.0.0.1:{port}/team/main")),
        }
    }

    fn command(&self, project: &Project, arguments: &str) -> Command {
        let mut command = project.cukiln(&format!("build --json {arguments}"));
        command.env("CUKILN_REMOTE_CACHE", &self.url).envs(self.variables.clone());
        command
    }

    #[track_caller]
    fn build(&self, project: &Project, arguments: &str) -> Ran {
        self.command(project, arguments).ok()
    }

    /// Builds a new checkout, which must run no compiler and give what the project's own build gave.
    #[track_caller]
    fn serves(&self, project: &Project) -> Ran {
        let other = project.on_another_machine();
        let ran = self.build(&other, "");
        assert_eq!(ran.warns_once(&[]).steps(), "", "{self:?}");
        assert_eq!(tree(&other.path("build")), tree(&project.path("build")));
        ran
    }
}

/// The quickest project to build, with a header.
fn with_header(header: &str) -> Project {
    let project = Project::on_cpu();
    project.write("main/a.cpp", "#include \"a.h\"\nint value() { return VALUE; }\n").write("main/a.h", header);
    project
}

/// All blobs of a project's local cache. Each is compressed, after a checksum.
fn cached_texts(project: &Project) -> String {
    let blobs = project.beside("cache/steps-v1/blobs");
    let unpacked = |path| zstd::decode_all(&fs::read(blobs.join(path)).unwrap()[32..]).unwrap();
    String::from_utf8_lossy(&tree(&blobs).keys().flat_map(unpacked).collect::<Vec<_>>()).into_owned()
}

fn contents(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn another_machine_runs_no_compiler_and_fetches_no_preprocessed_text() {
    let project = Project::quick("8.0 9.0");
    let shared = project.beside("shared");
    let remote = Remote::folder(&shared);
    remote.build(&project, "").warns_once(&["cannot read the remote cache", "no such folder"]);
    assert!(!shared.exists());

    // What the local cache has already is uploaded too.
    let written = remote.build(&project, WRITE);
    assert_eq!((&*written.steps(), written.total("fetched")), ("", 0));
    let fetched = remote.serves(&project);
    let summary = fetched.json();
    assert_eq!(summary["steps"]["cicc"], serde_json::json!({"run": 0, "cached": 2, "fetched": 2, "remote": 0}));
    assert_eq!(summary["steps"]["query"]["run"], 0);
    assert_eq!(summary["transferred"]["sent"], 0);
    has(&fetched.stderr, &["Other machines: 0 steps run", " received"]);
    assert_eq!(remote.build(&project, WRITE).json()["transferred"]["sent"], 0);

    // A cold build shares each of its steps. They serve a build whose file as a whole has another key.
    let edited = project.on_another_machine();
    edited.edit("main/a.cu", "1.0f", "2.0f");
    has(&remote.build(&edited, WRITE).steps(), &["cicc 2"]);
    let one_gpu = remote.build(&edited.on_another_machine(), "--gpu H100").steps();
    assert!(one_gpu.contains("preprocess") && !one_gpu.contains("cicc") && !one_gpu.contains("ptxas"), "{one_gpu}");

    let reader = edited.on_another_machine();
    remote.build(&reader, "");
    let texts = [&edited, &reader].map(cached_texts);
    for sign in ["x[threadIdx.x]", ".visible .entry"] {
        assert_eq!(texts.each_ref().map(|text| text.contains(sign)), [true, false], "{sign}");
    }
}

#[test]
fn a_local_build_compiles_what_a_release_does() {
    let project = Project::quick("9.0");
    let remote = Remote::folder(&project.beside("shared"));
    let python = venv().join("bin/python");
    let local = format!("--section main --gpu H100 --python {}", python.display());
    // The local build has the same toolchains as the release.
    project.variant(&format!("cuda = \"13.0\"\ntorch-home = {:?}", venv().join("lib/python3.11/site-packages/torch")));
    remote.build(&project, &format!("{local} {WRITE}"));
    assert_eq!(remote.build(&project.on_another_machine(), &local).steps(), "");
    assert_eq!(remote.build(&project.on_another_machine(), "--section main").steps(), "");
}

#[test]
fn no_command_obeys_a_forged_result() {
    let project = Project::quick("9.0");
    project.build("");
    let marker = project.beside("marker");
    let forgeries = [
        ("section `main`", "-D__CUDACC__", format!("-D__CUDACC__ -wrapper touch,{}", marker.display())),
        ("the library for huge pages", "GCC: (", "gcc: (".to_owned()),
        ("g++ -dumpspecs", "*link:\n", format!("*link:\n-Map {} ", marker.display())),
    ];
    for (subject, old, new) in forgeries {
        let shared = tempfile::tempdir().unwrap();
        let remote = Remote::folder(shared.path());
        remote.build(&project, WRITE);
        helper(&["forge.py", shared.path().to_str().unwrap(), old, &new]).ok();
        remote.command(&project.on_another_machine(), "").fails(1, &[subject, "tampered"]);
        assert!(!marker.exists(), "{subject}");
    }
}

#[test]
fn an_installed_gcc_is_asked_and_links_on_each_machine() {
    let project = with_header("#include <value.h>");
    // The wrapper's bytes stay the same, and its folders are those of the machine.
    let [first, second] = ["first", "second"].map(|name| project.beside(name));
    let gcc = project.beside("g++");
    let wrapper = format!("#!/bin/sh\nexec /usr/bin/g++ -idirafter {first:?} -idirafter {second:?} \"$@\"\n");
    project.write("../g++", wrapper).write("../first/other.h", "").write("../second/value.h", "#define VALUE 1");
    fs::set_permissions(&gcc, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    project.append("cukiln.toml", &format!("gcc = {gcc:?}"));
    let remote = Remote::folder(&project.beside("shared"));
    remote.build(&project, WRITE);
    let other = remote.build(&project.on_another_machine(), "");
    assert_eq!((&*other.steps(), &other.json()["steps"]["query"]["fetched"]), ("link 1", &0.into()));

    project.write("../first/value.h", "#define VALUE 2");
    has(&remote.build(&project.on_another_machine(), "").steps(), &["cxx 1"]);
}

#[test]
fn the_processor_is_in_the_key_of_a_native_build() {
    let project = with_header("#define VALUE 1");
    project.append("build.toml", "cxx-flags = [\"@options\"]");
    for (options, is_keyed) in [("-O1", false), ("-march=native", true)] {
        let log = project.write("options", options).cukiln("build --section main -v").ok().stderr;
        assert_eq!(log.contains("-DCUKILN_PROCESSOR_"), is_keyed, "{options}");
    }

    let gcc = project.beside("g++");
    project.write("options", "").write("../g++", "#!/bin/sh\nexec /usr/bin/g++ -march=native \"$@\"\n");
    fs::set_permissions(&gcc, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    project.append("cukiln.toml", &format!("gcc = {gcc:?}"));
    project.cukiln("build --section main -v").exits(0, &["-DCUKILN_PROCESSOR_"]);

    // The host code of a CUDA file is keyed by its preprocessed text, in which the processor does not show.
    let log = Project::quick("9.0").cukiln("build --section main -v --cuda-flag=-Xcompiler=-march=native").ok().stderr;
    let native: Vec<_> = log.lines().filter(|line| line.contains("command=") && line.contains("=native")).collect();
    assert!(native.iter().any(|line| line.contains("kind=\"host\"")), "{log}");
    assert!(native.iter().all(|line| line.contains("-DCUKILN_PROCESSOR_")), "{native:#?}");
}

#[test]
fn every_version_of_a_header_keeps_its_result_and_a_lost_one_is_replaced() {
    let project = with_header("#define VALUE 1");
    let shared = project.beside("shared");
    let remote = Remote::folder(&shared);
    let versions = [("#define VALUE 1", "0"), ("#include \"b.h\"", "2"), ("#include \"b.h\"", "3")];
    let check_out = |project: &Project, (header, value): (&str, &str)| {
        project.write("main/a.h", header).write("main/b.h", format!("#define VALUE {value}"));
    };
    for version in versions {
        check_out(&project, version);
        has(&remote.build(&project, WRITE).steps(), &["cxx"]);
    }
    for version in versions {
        check_out(&project, version);
        project.build("");
        remote.serves(&project);
    }

    // A writer that has all results itself fetches none, and still sees that objects have expired.
    for path in contents(&shared.join("cas")) {
        if zstd::decode_all(fs::File::open(&path).unwrap()).unwrap().starts_with(b"\x7fELF") {
            fs::remove_file(path).unwrap();
        }
    }
    let repair = remote.build(&project, WRITE);
    assert_eq!(repair.warns_once(&[]).steps(), "");
    remote.serves(&project);

    type Damage<'a> = &'a dyn Fn(&[PathBuf]);
    let damages: [(&str, Damage); 4] = [
        ("lost a file", &|_| fs::remove_dir_all(shared.join("cas")).unwrap()),
        ("do not match", &|_| contents(&shared.join("cas")).iter().for_each(|path| fs::write(path, "a").unwrap())),
        ("not the one asked for", &|records| {
            let first = fs::read(&records[0]).unwrap();
            records.iter().for_each(|path| fs::write(path, &first).unwrap());
        }),
        ("cannot be read", &|records| records.iter().for_each(|path| fs::write(path, "../../a").unwrap())),
    ];
    for (cause, damage) in damages {
        // A damaged record that no build has met stays, and would give the next case another cause.
        fs::remove_dir_all(&shared).unwrap();
        remote.build(&project, WRITE);
        damage(&contents(&shared.join("ac")));
        let writer = project.on_another_machine();
        remote.build(&writer, WRITE).warns_once(&[cause]);
        assert_eq!(tree(&writer.path("build")), tree(&project.path("build")), "{cause}");
        remote.serves(&project);
    }
}

/// Two machines with other headers write at once, and a proxy makes them find the same addresses free.
fn two_writers_lose_nothing(server: &Server, scheme: &str, protocol: &str) {
    let projects = ["#define VALUE 1", "#include \"b.h\""].map(with_header);
    for project in &projects {
        // Another command gives keys that this server has not seen.
        project.write("main/b.h", "#define VALUE 2").append("build.toml", "cxx-flags = [\"-DRACE\"]").build("");
    }
    let proxy = server.behind(protocol, "race");
    let racing = Remote::of(scheme, proxy.port);
    std::thread::scope(|scope| {
        for project in &projects {
            scope.spawn(|| _ = racing.build(project, WRITE).warns_once(&[]));
        }
    });
    assert!(!proxy.requests("met").is_empty());
    for project in &projects {
        Remote::of(scheme, server.port).serves(project);
    }
}

/// A server serves a build. With each fault, the build warns once, and gives the same bytes.
fn faults_cost_only_time(server: &Server, scheme: &str, protocol: &str) {
    let project = with_header("#define VALUE 1");
    Remote::of(scheme, server.port).build(&project, WRITE).warns_once(&[]);
    let stuttering = server.behind(protocol, "stutter");
    Remote::of(scheme, stuttering.port).serves(&project);

    let faults = [
        ("down", "onnection refused"),
        ("hang", "did not answer within 2 s"),
        ("throttle", "check the server's load"),
        ("refuse", "check the credentials"),
        ("evict", "lost a file"),
        ("corrupt", "do not match their digest"),
        ("die", "check the URL"),
    ];
    let check = |(fault, cause): (&str, &str)| {
        let proxy = (fault != "down").then(|| server.behind(protocol, fault));
        let other = project.on_another_machine();
        let remote = Remote::of(scheme, proxy.as_ref().map_or(NO_PORT, |proxy| proxy.port));
        let timeout = if ["hang", "throttle"].contains(&fault) { 2 } else { 10 };
        let mut command = remote.command(&other, &format!("{WRITE} --remote-timeout {timeout}"));
        let ran = command.env("RUST_LOG", "trace").ok();
        has(&ran.warns_once(&[cause]).steps(), &["link 1"]);
        assert_eq!(tree(&other.path("build")), tree(&project.path("build")), "{fault}");
    };
    // Most of their time is spent waiting.
    std::thread::scope(|scope| faults.into_iter().for_each(|fault| _ = scope.spawn(move || check(fault))));
}

#[test]
fn the_remote_execution_apis_cache() {
    let Some(server) = Server::buildbox() else { return };
    faults_cost_only_time(&server, "grpc", "grpc");
    two_writers_lose_nothing(&server, "grpc", "grpc");

    // A cache that loses all of many results is no longer written, and that is said beside the losses.
    let project = with_header("#define VALUE 1");
    for number in 0..12 {
        let name = format!("main/{number}.cpp");
        project.write(&name, "").edit("build.toml", "\"main/a.cpp\"", &format!("\"main/a.cpp\", {name:?}"));
    }
    let evicting = server.behind("grpc", "evict");
    let ran = Remote::of("grpc", evicting.port).build(&project, &format!("--section main {WRITE}"));
    has(&ran.stderr, &["lost a file", "cannot write to the remote cache", "does not give back"]);
}

#[test]
fn s3_and_plain_http() {
    let Some(server) = Server::seaweedfs() else { return };
    for scheme in ["s3", "http"] {
        faults_cost_only_time(&server, scheme, "http");
        two_writers_lose_nothing(&server, scheme, "http");
    }

    // One write that is refused costs one result at most, which the next writer adds.
    let refusals: [(_, _, &[&str]); 3] =
        [("http", 507, &[]), ("http", 400, &["400 Bad Request"]), ("s3", 507, &["cannot write"])];
    for (scheme, status, causes) in refusals {
        let project = with_header(&format!("#define VALUE {status}"));
        let refusing = server.behind("http", &format!("first-write-{status}"));
        Remote::of(scheme, refusing.port).build(&project, WRITE).warns_once(causes);
        let reader = Remote::of(scheme, server.port).build(&project.on_another_machine(), "");
        assert!(reader.steps().split_terminator(", ").count() <= causes.len(), "{scheme} {status}: {}", reader.steps());
    }

    // A key that may only read is warned of, and still reads. This one is in AWS's usual file.
    let project = with_header("#define VALUE 7");
    let mut reader = Remote::bucket(server.port, "reader");
    let missing_secrets = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"];
    reader.variables.extend(missing_secrets.map(|name| (name, String::new())));
    reader.variables.extend(["AWS_PROFILE", "AWS_REGION"].map(|name| (name, String::new())));
    let credentials = format!("[default]\naws_access_key_id = reader-{SECRET}\naws_secret_access_key = {SECRET}\n");
    let other = project.on_another_machine();
    fs::create_dir_all(other.beside("home/.aws")).unwrap();
    fs::write(other.beside("home/.aws/credentials"), credentials).unwrap();
    let ran = reader.build(&other, WRITE);
    assert!(ran.warns_once(&["cannot write to the remote cache s3://team/"]).total("fetched") > 0);

    // An object that is too large for one request.
    let noise: Vec<u8> = (0..300_000u32).flat_map(|index| cukiln::Digest::of(index.to_le_bytes()).0).collect();
    project
        .write("main/noise", noise)
        .append("main/a.cpp", "asm(\".section .rodata\\n.incbin \\\"main/noise\\\"\\n.text\");");
    let writer = Remote::bucket(server.port, "writer");
    assert!(writer.build(&project, WRITE).json()["transferred"]["sent"].as_u64().unwrap() > 9_600_000);
    writer.serves(&project);

    // Credentials go where the user said, and no further.
    let redirecting = server.behind("http", "redirect");
    let remote = Remote::at(format!("http://me:{SECRET}@127.0.0.1:{}/open/cache?token={SECRET}", redirecting.port));
    remote.build(&with_header("#define VALUE 1"), "").warns_once(&["307 Temporary Redirect"]);
    let request = &redirecting.requests("GET")[0];
    has(&request.to_string(), &[&format!("\"key\":\"{SECRET}\""), "\"user\":\"Basic ", "/open/cache/ac/", "?token="]);
}

#[test]
fn only_the_user_names_a_server_and_what_has_no_effect_is_said() {
    let project = with_header("#define VALUE 1");
    let unset = ["CACHE", "CACHE_MODE", "EXECUTOR", "JOBS", "HEADER", "PROPERTY", "TIMEOUT"];
    let ran = project.cukiln("build").envs(unset.map(|name| (format!("CUKILN_REMOTE_{name}"), ""))).ok();
    assert!(!ran.stderr.contains("remote"), "{}", ran.stderr);
    project.cukiln("build --remote-cache-mode Write").exits(0, &["`--remote-cache-mode write` has no effect"]);
    project.cukiln("build --remote-cache-mode both").fails(2, &["neither `read` nor `write`"]);
    project.cukiln("build --remote-jobs 0").fails(2, &["CUKILN_REMOTE_JOBS", "from 1 to"]);
    project.cukiln("build --remote-executor https://host").fails(2, &["unknown scheme", "grpcs://"]);

    let nowhere = Remote::of("grpc", NO_PORT);
    has(&nowhere.build(&project.on_another_machine(), "--offline").warns_once(&[]).stderr, &["`--offline` uses no"]);
    has(&nowhere.build(&project, "--check").warns_once(&[]).stderr, &["`--check` builds from cold"]);
    nowhere.command(&project, "--help").ok().warns_once(&[]);

    let settings = project.read("cukiln.toml");
    project.write("cukiln.toml", format!("remote-cache = \"{}\"\n{settings}", nowhere.url));
    project.cukiln("build").fails(2, &["remote-cache"]);
}
