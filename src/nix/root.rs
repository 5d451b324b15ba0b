//! Gives a derivation the two fixed paths that Nix's sandbox lacks: the loader in `/lib64`, and nvcc's `/bin/sh`.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fs_err::os::unix::fs::symlink;
use rustix::process::{getgid, getuid};

use super::step::inputs;
use crate::config::Platform;
use crate::error::{Diagnostic, Result};
use crate::toolchain::Role;

fn checked(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn mount(source: &Path, target: &Path, kind: &std::ffi::CStr, flags: libc::c_ulong) -> io::Result<()> {
    fs_err::create_dir_all(target)?;
    let source = CString::new(source.as_os_str().as_bytes())?;
    let target = CString::new(target.as_os_str().as_bytes())?;
    // SAFETY: all three are C strings that outlive the call.
    checked(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, std::ptr::null()) })
}

/// Lets this process mount, in namespaces of its own in which it keeps its user and group.
fn enter_namespaces() -> io::Result<()> {
    let user = getuid().as_raw();
    let group = getgid().as_raw();
    // SAFETY: the call takes no pointers.
    checked(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) })?;
    fs_err::write("/proc/self/setgroups", "deny")?;
    fs_err::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs_err::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn enter(gcc: &Path, shell: Option<&Path>) -> io::Result<()> {
    enter_namespaces()?;
    let work = std::env::current_dir()?;
    let root = work.join("root");
    mount(Path::new("tmpfs"), &root, c"tmpfs", 0)?;
    let nix_store = gcc.parent().unwrap_or(gcc);
    for folder in [&work, nix_store, Path::new("/dev"), Path::new("/proc")] {
        let target = root.join(folder.strip_prefix("/").unwrap_or(folder));
        mount(folder, &target, c"none", libc::MS_BIND | libc::MS_REC)?;
    }
    let sysroot = gcc.join(format!("{}/sysroot", Platform::native().gcc_triple()));
    for folder in ["bin", "usr", "tmp"] {
        fs_err::create_dir_all(root.join(folder))?;
    }
    for (original, link) in [("lib64", "lib64"), ("lib64", "lib"), ("usr/lib64", "usr/lib64")] {
        symlink(sysroot.join(original), root.join(link))?;
    }
    if let Some(shell) = shell {
        symlink(shell.join("bin/bash"), root.join("bin/sh"))?;
    }
    std::os::unix::fs::chroot(&root)?;
    std::env::set_current_dir(work)
}

/// Moves this process into such a root, if its job runs compilers. The kernel allows that only before any thread starts.
pub(crate) fn enter_root() -> Result<()> {
    let inputs = inputs()?;
    let Some(gcc) = inputs.get(Role::Gcc.name()) else { return Ok(()) };
    let shell = inputs.get(Role::Shell.name()).map(|path| &**path);
    enter(gcc, shell).map_err(|error| {
        Diagnostic::new(format!("cannot make a user namespace inside Nix's sandbox: {error}"))
            .help("allow nested user namespaces on the builder (sysctl user.max_user_namespaces, and kernel.apparmor_restrict_unprivileged_userns=0), or build without Nix")
            .failed()
    })
}
