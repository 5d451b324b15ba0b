//! `cukiln init --from setup.py`. That its tables build what the script does is tested with the wrapped projects.

use crate::support::scripts::*;
use crate::support::*;

#[test]
fn a_setup_py_becomes_tables_and_what_they_lack_is_named() {
    let lines = r#"import subprocess
from torch.utils import cpp_extension
cpp_extension.COMMON_NVCC_FLAGS.remove('-D__CUDA_NO_HALF_OPERATORS__')
nvcc = ['-Xptxas', '-v', '--threads', '4', '-gencode', 'arch=compute_80,code=sm_80']
if 'release 12.6' not in subprocess.check_output([cpp_extension.CUDA_HOME + '/bin/nvcc', '-V'], text=True):
    nvcc += ['-DNEW', '-gencode=arch=compute_120,code=[sm_120,compute_120]']
if os.getenv('DEMO_DEBUG'):
    nvcc += ['-G']
extension = CUDAExtension('demo._C', SOURCES, include_dirs=[os.path.abspath('native')], libraries=['cublas'],
    extra_objects=['old.o'], extra_compile_args={'cxx': ['-O2'], 'nvcc': nvcc})"#;
    let arguments = "version='0.3', description='From the script', ext_modules=[extension], \
        extras_require={'test': ['pytest']}, data_files=[('share', ['old.o'])], \
        entry_points={'console_scripts': ['demo = demo:main']}";
    let project = scripted(lines, arguments);
    let before = "# Ours.\r\n[tool.ruff]\r\nline-length = 99  # keep\r\n";
    project.write("old.o", "").write("pyproject.toml", before);
    let ran = project.cukiln("init --from setup.py --json").ok();
    let written = project.read("pyproject.toml");
    assert_eq!(written.matches('\n').count(), written.matches("\r\n").count());
    insta::assert_snapshot!("from_setup_py", written.replace('\r', ""));
    has(&words(&ran.json()["left_out"]), &["not linked with `old.o`", "DEMO_DEBUG", "share/old.o"]);
    has(&project.cukiln("plan --strict").ok().stdout, &["8.0 12.0+PTX"]);

    project.cukiln("init --from setup.py").fails(2, &["--update"]);
    project.write("pyproject.toml", before).write("setup.py", "raise OSError('no submodule')");
    project.cukiln("init --from setup.py").fails(2, &["no submodule"]);
    assert_eq!(project.read("pyproject.toml"), before);
}

#[test]
fn an_update_follows_the_script_which_still_works_and_strict_fails_on_drift() {
    let project = one_extension("define_macros=[('SIZE', '1')]");
    project.edit("setup.py", "\nsetup(", "\nopen('demo/made.py', 'w').write('size = 1')\nsetup(");
    let convert = |more: &str| project.cukiln(&format!("init --from setup.py --arch 8.0 {more}"));
    convert("").ok();
    assert!(!project.read("pyproject.toml").contains("[build-system]"));
    let mut script = project.command(venv().join("bin/python"));
    assert_eq!(script.args(["setup.py", "--version"]).env("CUDA_HOME", toolkit("13.0")).ok().stdout, "1.0\n");

    project.remove("demo/made.py");
    convert("--update --strict").ok();
    let before = project.read("pyproject.toml");
    project.edit("setup.py", "'1')", "'2')").edit("setup.py", "size = 1", "size = 2");
    convert("--update --strict").fails(2, &["\"demo._C\".cxx-flags", "cukiln-generated/demo/made.py"]);
    assert_eq!(project.read("pyproject.toml"), before);
    convert("--update --python").arg(venv().join("bin/python")).ok();
    assert_eq!(project.read("pyproject.toml"), before.replace("SIZE=1", "SIZE=2"));
}

#[test]
fn a_capability_that_is_asked_for_and_that_the_script_ignores_is_named() {
    let lines = "first_gpu = '%d%d' % torch.cuda.get_device_capability()
nvcc = [f'-gencode=arch=compute_{first_gpu}a,code=sm_{first_gpu}a']";
    let extension = "CUDAExtension('demo._C', SOURCES, extra_compile_args={'nvcc': nvcc})";
    let project = scripted(lines, &format!("version='1.0', ext_modules=[{extension}]"));
    let convert = |arch: &str| project.cukiln(&format!("init --from setup.py --strict --arch {arch}"));
    convert("9.0,10.0+PTX").fails(2, &["the script builds no SASS 10.0, PTX 10.0, although"]);
    assert!(!project.path("pyproject.toml").exists());
    convert("9.0").ok();
    has(&project.read("pyproject.toml"), &["cuda-capabilities = [\"9.0a\"]"]);
}

#[test]
fn a_script_that_targets_the_stable_abi_keeps_it_both_ways() {
    let flags = "['-DTORCH_STABLE_ONLY', '-DTORCH_TARGET_VERSION=0x020a000000000000']";
    let project =
        one_extension(&format!("py_limited_api=True, extra_compile_args={{'cxx': {flags}, 'nvcc': {flags}}}"));
    project.edit("setup.py", "version=", "options={'bdist_wheel': {'py_limited_api': 'cp310'}}, version=");
    project.write("cukiln.toml", format!("{VARIANT}capabilities = \"8.0\"")).cukiln("wheel --out ../wrapped").ok();
    assert!(project.path("../wrapped/demo-1.0+torch2.12.cu130-cp310-abi3-manylinux_2_28_x86_64.whl").is_file());

    project.remove("cukiln.toml").cukiln("init --from setup.py --arch 8.0").ok();
    has(&project.read("pyproject.toml"), &["stable-abi = \"2.10\""]);
    project.variant("cuda = \"13.0\"").build("");
    has(project.manifest()["variants"][0]["name"].as_str().unwrap(), &["stable-abi210"]);
}
