//! Settings that make git run other programs, whatever the subcommand.

use std::path::Path;

use crate::arguments::Arguments;
use crate::ranker::Ranker;
use crate::rules::{self, Kind};
use crate::scope::Scope;

impl Ranker<'_> {
    /// `kind` is what the subcommand would otherwise amount to.
    pub fn git_settings(&self, arguments: &Arguments, kind: Kind, scope: &Scope) -> Kind {
        let subcommand = arguments.operands.first().copied().unwrap_or(usize::MAX);
        let given =
            arguments.flags.iter().filter(|flag| flag.next <= subcommand).any(|flag| {
                match (&*flag.name, &flag.value) {
                    ("-c", Some(setting)) => {
                        let (key, value) =
                            setting.known_start().split_once('=').unwrap_or((&setting.text, ""));
                        !rules::is_harmless_git_setting(&key.to_lowercase(), value)
                    }
                    ("--config-env" | "--exec-path" | "--git-dir", value) => value.is_some(),
                    _ => false,
                }
            });
        let stored = || {
            kind == Kind::Reads
                && scope
                    .folders
                    .iter()
                    .flatten()
                    .any(|folder| self.repository_runs_programs(folder))
        };
        if given || stored() { Kind::Code } else { Kind::Reads }
    }

    /// A bare repository can be committed inside another, with whatever settings its author likes.
    fn repository_runs_programs(&self, folder: &Path) -> bool {
        let files = self.setting.files;
        let bare = |folder: &Path| {
            files.canonical(&folder.join("HEAD")).and_then(|_| files.read(&folder.join("config")))
        };
        let mut folders =
            folder.ancestors().take_while(|folder| folder.starts_with(self.setting.workspace));
        let config = folders
            .find_map(|folder| files.read(&folder.join(".git/config")).or_else(|| bare(folder)))
            .unwrap_or_default();
        let mut settings = config.lines().filter_map(|line| line.split_once('='));
        settings.any(|(key, value)| {
            rules::git_setting_runs(
                &key.rsplit(']').next().unwrap_or(key).trim().to_lowercase(),
                value.trim(),
            )
        })
    }
}
