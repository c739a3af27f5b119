//! Paths that make code run later, outside the sandbox, or that steer the broker.

use std::ffi::OsStr;
use std::path::Path;

/// Files and folders, as they are named at the top of a project.
#[rustfmt::skip]
pub const PATHS: &[&str] = &[
    // git's hooks and configuration, and the tools that install hooks
    ".git", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml",
    // the broker
    ".carina",
    // CI
    ".github/workflows", ".github/actions", ".gitlab-ci.yml", ".circleci", ".buildkite", ".travis.yml",
    "Jenkinsfile", "azure-pipelines.yml", "bitbucket-pipelines.yml",
    // agents, editors and shells, which start the programs that these name
    ".mcp.json", ".claude", ".codex", ".cursor", ".gemini", ".vscode", ".idea", ".devcontainer", ".envrc",
];

/// Whether `relative` is, or lies in, a protected path of this project or of one nested in it.
/// A parent such as `.github` counts too, since a link in its place would redirect what is below.
pub fn is_protected(relative: &Path) -> bool {
    let names: Vec<&OsStr> = relative.iter().collect();
    (0..names.len()).any(|start| {
        PATHS.iter().any(|path| {
            path.split('/').zip(&names[start..]).all(|(a, b)| b.eq_ignore_ascii_case(a))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::is_protected;

    #[test]
    fn covers_contents_parents_and_nested_projects() {
        for path in [
            ".git/hooks/pre-commit",
            ".github",
            ".github/workflows/ci.yml",
            "sub/.git",
            ".GIT/config",
        ] {
            assert!(is_protected(path.as_ref()), "{path}");
        }
        for path in ["", ".gitignore", ".github/README.md", "src/workflows/ci.yml"] {
            assert!(!is_protected(path.as_ref()), "{path}");
        }
    }
}
