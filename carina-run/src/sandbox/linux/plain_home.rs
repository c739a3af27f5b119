//! HOME on the `landlock` back end. With no mounts to rearrange the real one, the command gets a
//! scratch folder of links: to the toolchains, and to the workspace's own caches.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use carina_schemas::{Context, Result};
use carina_workspace::state::create_private;

use super::layout::own_caches;
use crate::environment::Environment;
use crate::sandbox::view::Access;
use crate::sandbox::{Sandbox, settings};

pub struct PlainHome<'a> {
    sandbox: &'a Sandbox<'a>,
    home: PathBuf,
    caches: PathBuf,
    temporary: PathBuf,
    files: settings::Files,
}

impl<'a> PlainHome<'a> {
    pub fn new(sandbox: &'a Sandbox, environment: &mut Environment) -> Result<Self> {
        let scratch = sandbox.scratch.as_ref().expect("prepared for this back end").path();
        let temporary = sandbox.options.temp_dir.clone().unwrap_or_else(|| scratch.join("tmp"));
        let (home, caches) = (scratch.join("home"), own_caches(sandbox));
        [&home, &caches, &temporary].into_iter().try_for_each(|folder| create_private(folder))?;
        let temporary = temporary.canonicalize().context(temporary.display())?;
        environment.set("HOME", &home);
        environment.set("TMPDIR", &temporary);

        let mut files = settings::files(sandbox, &home, &home.join(".carina"));
        for cache in &sandbox.caches {
            // Build outputs record these paths, so they must be the same for every command.
            let place = if cache.granted { cache.path.clone() } else { cache.own_copy(&caches) };
            files.extend(cache.settings().map(|(name, content)| (place.join(name), content)));
            cache.kind.variable.inspect(|variable| environment.set(variable, place));
        }
        Ok(Self { sandbox, home, caches, temporary, files })
    }

    pub fn writable(&self) -> [&Path; 3] {
        [&self.home, &self.caches, &self.temporary]
    }

    /// Runs confined, since earlier commands can have planted links in the caches.
    pub fn furnish(&self, notes: &mut Vec<String>) {
        let mut attempt = |path: &Path, done: io::Result<()>| {
            notes.extend(
                done.err().map(|cause| format!("{} was not set up: {cause}", path.display())),
            );
        };
        let Sandbox { view, home: real_home, caches, .. } = self.sandbox;
        // One that lies in another is already reached through that one's link.
        let link = |name: &Path, target: &Path| {
            let path = self.home.join(name);
            let is_reached =
                path.ancestors().take_while(|above| *above != self.home).any(Path::is_symlink);
            if is_reached { Ok(()) } else { with_folder(&path, || symlink(target, &path)) }
        };
        attempt(&self.caches, link(".cache".as_ref(), &self.caches));
        for cache in caches.iter().filter(|cache| !cache.granted) {
            let copy = cache.own_copy(&self.caches);
            attempt(
                &cache.path,
                cache.seed(&copy).and_then(|()| link(cache.kind.default.as_ref(), &copy)),
            );
        }
        for (path, content) in &self.files {
            if fs::read(path).ok().as_ref() != Some(content) {
                attempt(path, with_folder(path, || fs::write(path, content)));
            }
        }
        let shown = view.below(real_home).filter(|(_, access)| *access != Access::Hidden);
        for path in shown.map(|(path, _)| path).chain(view.links.keys().map(PathBuf::as_path)) {
            if let Ok(name) = path.strip_prefix(real_home)
                && !self.home.join(name).exists()
            {
                attempt(path, link(name, path));
            }
        }
    }
}

fn with_folder(path: &Path, make: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make())
}
