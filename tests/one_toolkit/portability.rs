//! What a user's loader or PyPI would refuse is caught before a wheel is written.

use crate::support::own_libraries::{for_the_cpu, gcc};
use crate::support::packages::without_kernel;
use crate::support::*;

#[test]
fn each_binary_of_a_wheel_must_load_everywhere() {
    let project = without_kernel("");
    let thread_local = "__thread char block[4096];\nchar* get(void) { return block; }";
    project.write(
        "../plain.c",
        "static int x;\nint* pointer = &x;\nint puts(const char*);\nint f(void) { return puts(\"\"); }",
    );
    project.write("../tls.c", thread_local).write("../dependency.c", "int g(void) { return 1; }");
    gcc(&project, "-shared ../dependency.c -o ../libdependency.so").ok();
    // The fetched gcc would add its own folder to every search path.
    project.write("../specs", project.command(gnu("gcc")).arg("-dumpspecs").ok().stdout);
    let pack = |arguments: &str| {
        gcc(&project, &format!("-specs=../specs -shared {arguments} -o tiny_ops/libprebuilt.so")).ok();
        project.cukiln("wheel --strict")
    };
    project.edit("pyproject.toml", "[tool.cukiln]\n", "[tool.cukiln]\ninclude = [\"tiny_ops/libprebuilt.so\"]\n");
    for (arguments, status, text) in [
        ("../plain.c -Wl,-z,execstack", 1, "glibc 2.41"),
        ("../plain.c -Wl,-z,pack-relative-relocs", 1, "GLIBC_ABI_DT_RELR"),
        ("../plain.c -march=x86-64-v3 -mneeded", 1, "level x86-64-v3"),
        ("../plain.c -Wl,-z,nodlopen", 1, "nodlopen"),
        ("../tls.c -ftls-model=initial-exec", 1, "4096 bytes in the static TLS block"),
        ("../plain.c -Wl,--no-as-needed -L.. -ldependency", 2, "needs libdependency.so"),
    ] {
        pack(arguments).fails(status, &["`tiny_ops/libprebuilt.so` of torch212", text]);
        assert!(!project.path("dist").exists() || tree(&project.path("dist")).is_empty());
    }
    pack("../tls.c ../plain.c -Wl,-rpath,/opt/here").exits(0, &["outside its wheel, in `/opt/here`"]);
    project.write("tiny_ops/cut.fatbin", b"\x50\xed\x55\xba\x01\x00\x10\x00\xff");
    project.cukiln("wheel --strict").fails(2, &["cannot read the device code in `tiny_ops/cut.fatbin`"]);
}

#[test]
fn a_bundled_library_must_find_its_own_symbols() {
    let project = for_the_cpu("extern \"C\" int own();\nextern \"C\" int callback() { return own(); }");
    project.append("cukiln.toml", "[link]\nsearch = \"lib\"\nlibraries = \"own\"");
    let code = "int callback(void), absent(void);\ndouble cbrt(double), x;\nint own(void) { return callback() + cbrt(x) + absent(); }";
    gcc(project.write("lib/own.c", code), "-shared lib/own.c -o lib/libown.so").ok();
    project.cukiln("build").fails(1, &["1 symbol that nothing defines", "absent"]);
    gcc(project.edit("lib/own.c", " + absent()", ""), "-shared lib/own.c -o lib/libown.so").ok();
    project.build("--strict");
}

#[test]
fn a_release_is_not_for_the_builders_processor_alone() {
    let project = for_the_cpu("");
    project.append("build.toml", "cxx-flags = [\"-march=native\"]");
    project
        .cukiln("wheel")
        .fails(2, &["`-march=native` compiles for this machine", "build.toml:", "--allow-non-release"]);
    assert!(!project.path("build").exists());
    project.cukiln("wheel --allow-non-release").exits(0, &["warning: `-march=native`"]);
    project
        .edit("build.toml", "native", "x86-64-v3")
        .cukiln("wheel --strict")
        .exits(0, &["compiled with `-march=x86-64-v3`"]);
    let skipped = "[kernel.other]\nbackend = \"cuda\"\nsrc = [\"main/a.cpp\"]\ncxx-flags = [\"-march=native\"]";
    project.append("build.toml", skipped).cukiln("wheel --strict").ok();

    // Another build's flags are out of sight, so its gcc marks the code.
    let compile = "$CC -march=native -c -x c /dev/null -o native.o && $CC -c -x c /dev/null -o plain.o";
    project.cukiln("exec --cuda 13.0 -- sh -c").arg(compile).ok();
    let notes = |object: &str| project.command(gnu("readelf")).args(["-n", object]).ok().stdout;
    has(&notes("native.o"), &["ISA needed", "x86-64-v2"]);
    assert!(!notes("plain.o").contains("ISA needed"));
}

#[test]
fn a_strict_bundle_is_one_that_pypi_takes() {
    let project = for_the_cpu("");
    project.edit("build.toml", "[general]\n", "[general]\nupstream = \"git@example.org:owner/tiny.git\"\n");
    project.cukiln("wheel --bundle --strict").ok();
    let mut wheel = zip::ZipArchive::new(
        std::fs::File::open(project.path("dist/tiny-1-cp39-abi3-manylinux_2_28_x86_64.whl")).unwrap(),
    )
    .unwrap();
    let metadata = std::io::read_to_string(wheel.by_name("tiny-1.dist-info/METADATA").unwrap()).unwrap();
    has(&metadata, &["Project-URL: Upstream, https://example.org/owner/tiny\n"]);
    for (line, text) in [
        ("urls.Source = \"git@example.org:tiny\"", "the URL `Source`"),
        ("dependencies = [\"other @ https://example.org/other.zip\"]", "the dependency on `other`"),
        ("optional-dependencies.dev = [\"other @ git+https://example.org/other\"]", "the dependency on `other`"),
        ("authors = [{ email = \"root@localhost\" }]", "the address `root@localhost`"),
        (&format!("description = \"{}\"", "x".repeat(513)), "over 512 characters"),
    ] {
        project.write("pyproject.toml", format!("[project]\n{line}\n"));
        project.cukiln("wheel --bundle --strict").fails(2, &["PyPI would refuse", text, "pyproject.toml:2:"]);
        project.cukiln("wheel --strict").ok();
    }
}
