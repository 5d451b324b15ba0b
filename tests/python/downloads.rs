//! Downloads, from a server on loopback. The project pins one real package, Python, in place of its whole toolchain.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use cukiln::Digest;
use cukiln::internals::Need;

use crate::support::children::{eventually, signal};
use crate::support::*;

/// What the server does with one request.
#[derive(Clone, Copy)]
enum Reply {
    Whole,
    Status(u16),
    Cut,
    Stall,
}

struct Server {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// Answers as listed, and then with the whole file.
fn serve(file: Vec<u8>, replies: &[Reply]) -> Server {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (server, replies) =
        (Server { address: listener.local_addr().unwrap().to_string(), requests: requests.clone() }, replies.to_vec());
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for (mut stream, reply) in listener.incoming().flatten().zip(replies.into_iter().chain([Reply::Whole; 20])) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (status, sent) = match reply {
                Reply::Whole => (200, file.len()),
                Reply::Status(status) => (status, file.len()),
                Reply::Cut | Reply::Stall => (200, file.len() / 2),
            };
            requests.lock().unwrap().push(head.join("\n"));
            let _ =
                write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", file.len())
                    .and_then(|()| stream.write_all(&file[..sent]));
            stalled.extend(matches!(reply, Reply::Stall).then_some(stream));
        }
    });
    server
}

/// A project whose only download is a package, made by the Python code `entries`, that stands for Python's.
fn project_with(entries: &str) -> (Project, Vec<u8>) {
    let project = Project::on_cpu();
    project.variant(&format!("torch-home = {:?}\ngcc = {:?}", torch_home("2.12"), gnu("g++")));
    let headers = toolchain(Need::Python).join("include/python3.11");
    project.python(&format!("import io, tarfile\nwith tarfile.open('../p.tar.bz2', 'w:bz2') as tar:\n tar.add({headers:?}, 'include/python3.11')\n {entries}")).ok();
    let file = std::fs::read(project.beside("p.tar.bz2")).unwrap();
    let package = format!(
        "name = \"python\"\nversion = \"3.11.0\"\nsubdir = \"linux-64\"\nfile = \"python-3.11.0-0.tar.bz2\"\nsha256 = \"{}\"",
        Digest::sha256(&file)
    );
    project.write(
        "cukiln.lock",
        format!("version = 1\n[[toolchain]]\nname = \"python-x86_64-linux\"\n[[toolchain.package]]\n{package}\n"),
    );
    (project, file)
}

fn build(project: &Project, mirror: &str) -> Command {
    let mut command = project.cukiln("build --source torch-ext/binding.cpp");
    command
        .env("CUKILN_TOOLCHAIN_DIR", project.beside("toolchains"))
        .env("CUKILN_CONDA_MIRROR", mirror)
        .env("NO_PROXY", "127.0.0.1");
    command
}

#[test]
fn failures_are_retried_and_credentials_never_shown() {
    let (project, file) = project_with("pass");
    let mirror = |server: &Server| format!("http://me:SECRET@{}/t/SECRET/channel", server.address);
    let missing = serve(file.clone(), &[Reply::Status(404)]);
    let refused = build(&project, &mirror(&missing))
        .env("RUST_LOG", "trace")
        .fails(1, &["404", "python-3.11.0-0.tar.bz2", "CUKILN_CONDA_MIRROR"]);
    assert_eq!(missing.requests.lock().unwrap().len(), 1);

    let flaky = serve(file, &[Reply::Status(503), Reply::Cut, Reply::Stall]);
    let retried = build(&project, &mirror(&flaky)).env("CUKILN_HTTP_TIMEOUT", "2").env("RUST_LOG", "trace").ok();
    assert_eq!(retried.stderr.matches("note: retrying").count(), 3);
    has(
        &flaky.requests.lock().unwrap()[3].to_lowercase(),
        &["get /t/secret/channel/linux-64/python", "authorization: basic"],
    );
    assert!(![refused.stderr, retried.stderr, project.read("cukiln.lock")].concat().contains("SECRET"));
}

#[test]
fn a_build_needs_no_network_after_lock_has_fetched() {
    let (project, file) = project_with("pass");
    let server = serve(file, &[]);
    let cukiln = |arguments: &str| {
        let mut command = project.cukiln(arguments);
        command.env("CUKILN_TOOLCHAIN_DIR", project.beside("toolchains")).env("NO_PROXY", "127.0.0.1");
        command.env("CUKILN_CONDA_MIRROR", format!("http://{}", server.address));
        command
    };
    let offline = "build --offline --source torch-ext/binding.cpp";
    cukiln("lock").ok();
    cukiln(offline).fails(1, &["`--offline` forbids fetching it", "cukiln lock --fetch"]);
    cukiln("lock --locked --fetch").ok();
    cukiln(offline).ok();
    assert_eq!(server.requests.lock().unwrap().len(), 1);
}

#[test]
fn a_wrong_hash_is_refused_and_a_proxy_is_used() {
    let (project, file) = project_with("pass");
    let liar = serve([&file[..], b"!"].concat(), &[]);
    build(&project, &format!("http://{}", liar.address)).fails(1, &["wrong hash", "expected SHA-256"]);
    assert!(tree(&project.beside("toolchains")).keys().all(|path| path.to_str().unwrap().ends_with(".lock")));

    let proxy = serve(file, &[]);
    build(&project, "http://127.0.0.1:9/channel")
        .env("NO_PROXY", "")
        .env("no_proxy", "")
        .envs(["HTTP_PROXY", "http_proxy"].map(|name| (name, format!("http://{}", proxy.address))))
        .ok();
    has(&proxy.requests.lock().unwrap()[0], &["GET http://127.0.0.1:9/channel/linux-64/"]);
}

#[test]
fn a_private_certificate_is_refused_until_it_is_trusted() {
    const SERVER: &str = "
import http.server, ssl
server, context = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('cert.pem', 'key.pem')
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()";
    let (project, file) = project_with("pass");
    let certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=mirror -config /dev/null \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    project.command(toolchain(Need::Python).join("bin/openssl")).args(certificate.split(' ')).ok();
    project.write("channel/linux-64/python-3.11.0-0.tar.bz2", file);
    let mut server = project.python(SERVER).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mirror = format!("https://127.0.0.1:{port}/channel");
    let refused = build(&project, &mirror).ran();
    let trusted = build(&project, &mirror).env("SSL_CERT_FILE", project.path("cert.pem")).ran();
    server.kill().and_then(|()| server.wait()).unwrap();
    has(&refused.stderr, &["certificate", "SSL_CERT_FILE"]);
    assert_eq!((refused.status, trusted.status), (Some(1), Some(0)), "{trusted:?}");
}

#[test]
fn a_wheel_comes_from_torch_index_and_no_entry_of_it_lands_outside() {
    let (project, file) = project_with("pass");
    let (server, wheel) = (serve(file, &[]), "torch-2.12.0-py3-none-any.whl");
    let hostile = index_holding(&project, "index", "2.12.0", "torch/include/../../../../../escaped");
    let from = |index: String| {
        project.variant(&format!("torch-index = {index:?}\ngcc = {:?}", gnu("g++")));
        build(&project, &format!("http://{}", server.address))
    };
    let missing = serve(Vec::new(), &[Reply::Status(404); 4]);
    let refused =
        from(format!("http://me:SECRET@{}/simple", missing.address)).arg("-vv").fails(1, &["pip cannot fetch"]);
    assert!(!missing.requests.lock().unwrap().is_empty() && !refused.stderr.contains("SECRET"), "{}", refused.stderr);

    from(hostile).fails(1, &[wheel, "leaves the archive's folder"]);
    assert!(!tree(&project.beside("")).keys().any(|path| path.ends_with("escaped")));
}

/// Writes an index with one torch, which holds nothing but its version, and returns its address.
fn index_with(project: &Project, folder: &str, release: &str) -> String {
    index_holding(project, folder, release, "torch/version.py")
}

/// The same, with that version in an entry of any name.
fn index_holding(project: &Project, folder: &str, release: &str, entry: &str) -> String {
    let wheel = format!("torch-{release}-py3-none-any.whl");
    project.write(&format!("{folder}/torch/index.html"), format!("<!DOCTYPE html><a href=\"{wheel}\">{wheel}</a>"));
    let code = format!(
        "import zipfile
with zipfile.ZipFile('{folder}/torch/{wheel}', 'w') as wheel:
 wheel.writestr('torch-{release}.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: torch\\nVersion: {release}\\n')
 wheel.writestr('torch-{release}.dist-info/WHEEL', 'Wheel-Version: 1.0\\n')
 wheel.writestr('{entry}', '__version__ = \"{release}\"')"
    );
    project.python(&code).ok();
    format!("file://{}", project.path(folder).display())
}

/// A project whose lock lacks only torch, and the mirror for the rest.
fn without_torch() -> (Project, Server) {
    let (project, file) = project_with("pass");
    project.variant(&format!("gcc = {:?}", gnu("g++")));
    (project, serve(file, &[]))
}

fn with_pip(project: &Project, server: &Server, index: &str, arguments: &str) -> Command {
    let mut command = project.cukiln(arguments);
    command.env("CUKILN_TOOLCHAIN_DIR", project.beside("toolchains"));
    command.env("CUKILN_CONDA_MIRROR", format!("http://{}", server.address));
    command.env("PIP_INDEX_URL", index).env("PIP_EXTRA_INDEX_URL", index);
    command
}

#[test]
fn a_pinned_torch_is_known_by_its_hash_wherever_it_comes_from() {
    let (project, server) = without_torch();
    let unlocked = project.read("cukiln.lock");
    let usual = index_with(&project, "mirror/cpu", "2.12.0");
    let mirror = usual.trim_end_matches("/cpu");
    let empty = format!("file://{}", project.path("main").display());
    let compile = "build --locked --source main/a.cpp";
    let forget = || std::fs::remove_dir_all(project.beside("toolchains")).unwrap();

    with_pip(&project, &server, &usual, "lock").ok();
    // It comes from the mirror, and from pip's own index if the mirror lacks it.
    for (pips, torchs) in [(&*empty, mirror), (&usual, &empty)] {
        forget();
        with_pip(&project, &server, pips, compile).env("CUKILN_TORCH_INDEX", torchs).ok();
    }
    project.write("cukiln.lock", unlocked);
    with_pip(&project, &server, &empty, "lock").env("CUKILN_TORCH_INDEX", mirror).ok();
    forget();
    with_pip(&project, &server, &usual, compile).ok();
}

#[test]
fn a_remembered_torch_belongs_to_the_settings_of_pip_that_found_it() {
    let (project, server) = without_torch();
    let unlocked = project.read("cukiln.lock");
    let [old, new] =
        [("old", "2.12.0"), ("new", "2.12.5")].map(|(folder, release)| index_with(&project, folder, release));
    for (index, arguments, release) in
        [(&old, "lock", "2.12.0"), (&new, "lock", "2.12.5"), (&old, "lock --offline", "2.12.0")]
    {
        project.write("cukiln.lock", &unlocked);
        has(&with_pip(&project, &server, index, arguments).ok().stdout, &[release]);
    }
}

#[test]
fn a_killed_download_is_made_good_by_two_builds_at_once() {
    let (project, file) = project_with("pass");
    let server = serve(file, &[Reply::Stall]);
    let start = || build(&project, &format!("http://{}", server.address)).stderr(Stdio::null()).spawn().unwrap();
    let mut killed = start();
    eventually(|| {
        project.beside("toolchains").exists()
            && tree(&project.beside("toolchains")).keys().any(|path| path.to_str().unwrap().ends_with(".partial"))
    });
    let mut clear = project.cukiln("cache clear --toolchains");
    clear.env("CUKILN_TOOLCHAIN_DIR", project.beside("toolchains")).env("CUKILN_CACHE_DIR", project.beside("other"));
    clear.fails(1, &["a build is using the toolchains"]);
    signal(&killed, "KILL");
    killed.wait().unwrap();
    assert!([start(), start()].into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_eq!(server.requests.lock().unwrap().len(), 2);
    assert_eq!(clear.arg("--json").ok().json()["toolchains"]["bytes"], 0);
}

#[test]
fn no_entry_of_an_archive_lands_outside_its_folder() {
    let climbing = "tar.addfile(tarfile.TarInfo('../../../../escaped'), io.BytesIO())";
    let through_link = "link = tarfile.TarInfo('out'); link.type = tarfile.SYMTYPE; link.linkname = '../../../..'; tar.addfile(link); tar.addfile(tarfile.TarInfo('out/escaped'), io.BytesIO())";
    for entries in [climbing, through_link] {
        let (project, file) = project_with(entries);
        let server = serve(file, &[]);
        build(&project, &format!("http://{}", server.address)).ran();
        assert_eq!(server.requests.lock().unwrap().len(), 1);
        let is_outside = |path: &std::path::PathBuf| path.ends_with("escaped") && path.components().count() < 5;
        assert_eq!(tree(&project.beside("")).into_keys().find(is_outside), None);
    }
}
