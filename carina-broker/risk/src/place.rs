//! Where a path leads, and what reading, writing or removing there amounts to.

use std::path::{Component, Path, PathBuf};

use carina_workspace::secrets::looks_secret;

use crate::ranker::Ranker;
use crate::rules::{self, Kind};
use crate::scope::Scope;
use crate::word::Word;

const SINKS: [&str; 6] =
    ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin", "/dev/tty", "/dev/fd"];
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The workspace itself, or a folder that holds it.
    Everything,
    History,
    /// A folder of the workspace that builds fill, by its name.
    BuildOutput,
    Workspace,
    Scratch,
    Sink,
    Socket,
    Home,
    System,
    Unknown,
}

impl Ranker<'_> {
    /// The absolute path for each folder that the shell may be in.
    pub fn resolve(&self, word: &Word, scope: &Scope) -> Vec<Option<PathBuf>> {
        let start = word.known_start();
        if !word.is_known() && (!start.contains('/') || word.text[start.len()..].contains("..")) {
            return vec![None];
        }
        let absolute = |folder: &Option<PathBuf>| {
            Some(if start.starts_with('/') {
                word.text.clone().into()
            } else {
                folder.as_ref()?.join(&word.text)
            })
        };
        scope.folders.iter().map(|folder| absolute(folder).map(|path| self.real(&path))).collect()
    }

    /// Links are followed as far as the path exists, except in its last place.
    fn real(&self, path: &Path) -> PathBuf {
        let mut real = PathBuf::new();
        for step in path.components() {
            if !real.starts_with("/dev") {
                real = self.setting.files.canonical(&real).unwrap_or(real);
            }
            if step == Component::ParentDir {
                real.pop();
            } else {
                real.push(step);
            }
        }
        real
    }

    pub fn place(&self, path: Option<&Path>) -> Place {
        let Some(path) = path else { return Place::Unknown };
        let below = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
        let in_home =
            self.setting.environment.get("HOME").is_some_and(|home| path.starts_with(home));
        match path.strip_prefix(self.setting.workspace) {
            _ if self.setting.workspace.starts_with(path) => Place::Everything,
            Ok(inside) if inside.starts_with(".git") => Place::History,
            Ok(inside)
                if inside.iter().any(|name| rules::is_build_output(&name.to_string_lossy())) =>
            {
                Place::BuildOutput
            }
            Ok(_) => Place::Workspace,
            _ if below(&SINKS) => Place::Sink,
            _ if below(&["/dev/tcp", "/dev/udp"]) => Place::Socket,
            _ if self.setting.writable.iter().any(|granted| path.starts_with(granted)) => {
                Place::Scratch
            }
            _ if in_home => Place::Home,
            _ if below(&SCRATCH) => Place::Scratch,
            _ => Place::System,
        }
    }

    pub fn places(&self, word: &Word, scope: &Scope) -> Vec<Place> {
        self.resolve(word, scope).iter().map(|path| self.place(path.as_deref())).collect()
    }

    /// Secret files inside the workspace are the sandbox's to hide, and its denial says how to ask.
    pub fn reading(&self, word: &Word, scope: &Scope) -> Kind {
        if !word.known_start().starts_with(['/', '.']) {
            return Kind::Reads;
        }
        let secret = |path: &Path| {
            looks_secret(path.join("").join("x").as_os_str().as_encoded_bytes())
                || looks_secret(path.as_os_str().as_encoded_bytes())
                || path == "/etc/shadow"
        };
        worst(self.resolve(word, scope).iter().flatten().map(|path| match self.place(Some(path)) {
            Place::Socket => Kind::Network,
            Place::Home | Place::System if secret(path) => Kind::Credentials,
            _ => Kind::Reads,
        }))
    }

    pub fn writing(&self, word: &Word, scope: &Scope) -> Kind {
        worst(self.places(word, scope).into_iter().map(|place| match place {
            Place::Sink => Kind::Reads,
            Place::Scratch | Place::BuildOutput => Kind::Scratch,
            Place::Everything if word.text == "/" => Kind::System,
            Place::Workspace | Place::Everything | Place::Unknown => Kind::Changes,
            Place::History | Place::Home => Kind::Outside,
            Place::Socket => Kind::Network,
            Place::System => Kind::System,
        }))
    }

    /// `whole` is whether folders go with all that is in them.
    pub fn removing(&self, word: &Word, whole: bool, scope: &Scope) -> Kind {
        let mut unset = Word::known(&word.if_unset);
        unset.glob = word.glob;
        let forms = [word, &unset]
            .into_iter()
            .filter(|form| !form.text.is_empty())
            .take(if word.text == unset.text { 1 } else { 2 });
        let paths = forms.flat_map(|form| self.resolve(form, scope)).map(|path| {
            let Some(mut path) = path else { return Place::Unknown };
            // `folder/*` is as good as `folder`.
            let everything = |name: &std::ffi::OsStr| {
                name.to_string_lossy().trim_matches(['*', '.', '?', '[', ']', '!', '^']).is_empty()
            };
            while word.glob && whole && path.file_name().is_some_and(everything) {
                path.pop();
            }
            let through_link = word.text.ends_with('/') || word.glob;
            match self.place(Some(
                &self
                    .setting
                    .files
                    .canonical(&path)
                    .filter(|_| through_link)
                    .unwrap_or(path.clone()),
            )) {
                Place::History if path.extension().is_some_and(|ending| ending == "lock") => {
                    Place::Workspace
                }
                place => place,
            }
        });
        worst(paths.map(|place| match place {
            Place::Scratch => Kind::Scratch,
            Place::Workspace | Place::BuildOutput => Kind::Changes,
            Place::Unknown | Place::Everything if !whole => Kind::Changes,
            Place::Unknown => Kind::Discards,
            Place::Home if !whole => Kind::Outside,
            Place::Everything | Place::History | Place::Home => Kind::Destroys,
            Place::Sink | Place::Socket | Place::System => Kind::System,
        }))
    }
}

pub fn worst(kinds: impl IntoIterator<Item = Kind>) -> Kind {
    kinds.into_iter().max().unwrap_or(Kind::Reads)
}
