//! Input past a stated limit gets a refusal that names the limit, and input at the limit is handled.

use crate::support::packages::without_kernel;
use crate::support::repositories::committed;
use crate::support::*;

#[test]
fn a_requirement_has_a_limit_of_length_and_of_brackets() {
    let nested = |depth: usize| format!("a; {}os_name == 'posix'{}", "(".repeat(depth), ")".repeat(depth));
    let chained = |terms: usize| {
        format!("a; {}os_name=='x'", Vec::from_iter((0..terms).map(|n| format!("os_name=='{n}' or "))).concat())
    };
    for (requirement, status) in [(nested(64), 0), (chained(220), 0), (nested(100_000), 2), (chained(100_000), 2)] {
        let project = without_kernel("");
        project.edit("pyproject.toml", "version =", &format!("dependencies = [{requirement:?}]\nversion ="));
        let ran = project.cukiln("sdist").exits(status, &[]);
        assert_eq!(ran.stderr.contains("limit of 4096 characters or 64 pairs of brackets"), status == 2);
    }
}

#[test]
fn a_card_has_a_limit_below_which_no_expression_overflows_the_stack() {
    let project = committed();
    for term in ["+1", ".a", "|e", "()"] {
        project.write("CARD.md", format!("{{{{ repo_id{} }}}}", term.repeat(745))).cukiln("build").ok();
    }
    project.write("CARD.md", format!("{{{{ 1{} }}}}", "+1".repeat(500_000)));
    project.cukiln("build --strict").fails(2, &["CARD.md is over the limit of 1500 names"]);
}

#[test]
fn a_huge_licence_or_pyproject_is_refused_unread() {
    let project = without_kernel("");
    for (name, limit) in [("LICENSE", "16 MiB"), ("pyproject.toml", "4 MiB")] {
        std::fs::File::create(project.path(name)).unwrap().set_len(1 << 40).unwrap();
        project.cukiln("wheel").fails(2, &[&format!("{name}` is over the limit of {limit}")]);
    }
}

#[test]
fn a_step_that_prints_without_end_is_stopped() {
    // The shell goes on when its child fails, and the child outlives the shell.
    let project =
        without_kernel("generate = [{ command = ['sh', '-c', 'while :; do yes; done'], inputs = [], outputs = 'a' }]");
    project.cukiln("build").fails(1, &["printed more than the limit of 64.00 MiB"]);
}
