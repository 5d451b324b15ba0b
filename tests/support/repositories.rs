//! Projects in git repositories.

use super::{Project, Run};

pub const TEMPLATE: &str = "---\r\nlicense: {{ license }}\r\n---\r\n{{ repo_id }} {{ version }} {{ functions[0] }}\r\n\
    {% for layer in layers %}\r\n- {{ layer }}\r\n{% endfor %}\r\n{% if has_benchmark %}timed{% endif %}";

pub fn git(project: &Project, arguments: &str) -> String {
    let mut command = project.command("git");
    command.args(["-c", "user.name=test", "-c", "user.email=test@example.org"]).args(arguments.split(' '));
    command.ok().stdout.trim().to_owned()
}

/// A project in a folder of a repository, with a card and all of it committed.
pub fn committed() -> Project {
    let project = Project::on_cpu();
    project.edit("build.toml", "\n[torch]", "version = 3\nlicense = \"MIT\"\nhub.repo-id = \"me/tiny\"\n[torch]");
    project.append("torch-ext/tiny/__init__.py", "from . import layers\n__all__ = ['layers', 'ops']");
    project.write("torch-ext/tiny/layers.py", "class Scale: pass\n").write("CARD.md", TEMPLATE);
    git(&project, "init --quiet ..");
    git(&project, "add .");
    git(&project, "commit --quiet -m first");
    project
}
